"""Pascal VOC "07+12": data/VOCdevkit holds VOC2007/ and VOC2012/."""

resize = dict(type="Resize", scale=(1000, 600), interpolation="bilinear")

train_dataloader = dict(
    dataset=dict(
        type="DetectionDataset",
        data_root="data/VOCdevkit",
        split="VOC2007/trainval+VOC2012/trainval",
        pipeline=[resize, dict(type="RandomFlip", prob=0.5)],
    ),
)
val_dataloader = dict(dataset=dict(type="DetectionDataset", split="VOC2007/test", pipeline=[resize]))
val_evaluator = dict(type="VOCMetric", eval_mode="11points")
