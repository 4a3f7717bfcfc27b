"""HRSC2016, trained on trainval and scored on test. data/hrsc holds FullDataSet/ and ImageSets/."""

resize = dict(type="Resize", scale=(800, 512), interpolation="bilinear")
flip = dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"])

train_dataloader = dict(
    dataset=dict(
        type="DetectionDataset",
        data_root="data/hrsc",
        split="trainval",
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=[resize, flip, dict(type="RandomRotate", prob=0.5)],
    ),
)
val_dataloader = dict(dataset=dict(type="DetectionDataset", split="test", pipeline=[resize]))
val_evaluator = dict(type="VOCMetric", eval_mode="11points")
