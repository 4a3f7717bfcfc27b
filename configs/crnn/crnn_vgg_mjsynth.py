"""The full-size CRNN on MJSynth's 9 million words, without case or symbols.

data/data_lmdb_release holds the benchmark's databases, in training/MJ, validation and evaluation.
"""

_base_ = "../_base_/runtime/default.py"

model = dict(
    type="CRNN",
    backbone=dict(type="MiniVGG"),
    neck=dict(type="BiLSTM", hidden_size=256),
    head=dict(type="CTCHead", dropout=0.5),
)

pipeline = [dict(type="RescaleToHeight", height=32, min_width=100, max_width=512)]
train_dataloader = dict(
    dataset=dict(
        type="TextDataset",
        data_root="data/data_lmdb_release",
        split="training/MJ",
        characters="0123456789abcdefghijklmnopqrstuvwxyz",
        letter_case="lower",
        unknown_characters="remove",
        pipeline=pipeline,
    ),
)
val_dataloader = dict(batch_size=64, dataset=dict(type="TextDataset", pipeline=pipeline))
val_evaluator = dict(type="TextMetric", headline="accuracy_alnum")

global_batch_size = 256
train_cfg = dict(max_epochs=5, val_interval=1)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3), clip_grad=dict(max_norm=10))
param_scheduler = [dict(type="MultiStepLR", milestones=[3, 4], gamma=0.1)]
