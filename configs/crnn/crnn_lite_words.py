"""Words in photographs, from a few thousand labelled ones and many more generated from their texts."""

_base_ = "crnn_lite.py"

model = dict(neck=dict(hidden_size=128))

train_dataloader = dict(
    dataset=dict(
        generator=dict(
            share=0.8,
            lengths=(1, 8),
            random_share=0.1,
            invented_share=0.55,
            vary_case=True,
            aspect=(0.36, 0.85),
            distortion=1.0,
            clutter=0.15,
        ),
        pipeline=[
            dict(type="RandomWarp", prob=0.7, margin=0.12, elastic=0.025),
            dict(type="RescaleToHeight", height=32, max_width=512, stretch=(0.85, 1.2)),
            dict(type="RandomDegrade", blur=1.0, noise=0.2, scratch=0.05, invert=0.5),
        ],
    ),
)
val_dataloader = dict(dataset=dict(pipeline=[dict(type="RescaleToHeight", height=32, max_width=512, stretch=1.1)]))
val_evaluator = dict(headline="accuracy_alnum")

global_batch_size = 24
train_cfg = dict(max_iters=2500)
