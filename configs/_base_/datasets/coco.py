"""COCO 2017: data/coco holds annotations/, train2017/ and val2017/."""

resize = dict(type="Resize", scale=(1333, 800), interpolation="bilinear")

train_dataloader = dict(
    dataset=dict(
        type="DetectionDataset",
        data_root="data/coco",
        filter_cfg=dict(filter_empty_gt=True, min_size=32),
        pipeline=[resize, dict(type="RandomFlip", prob=0.5)],
    ),
)
val_dataloader = dict(batch_size=2, dataset=dict(type="DetectionDataset", pipeline=[resize]))
val_evaluator = dict(type="CocoMetric")
