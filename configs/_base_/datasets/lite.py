"""Any dataset, shrunk or enlarged to a size that a CPU trains on quickly."""

scale = (384, 288)  # limits for the long and the short side

train_dataloader = dict(
    dataset=dict(
        type="DetectionDataset",
        pipeline=[
            dict(type="RandomResize", scale=scale, ratio_range=(0.8, 1.25)),
            dict(type="RandomCrop", crop_size=scale, follow_orientation=True),
            dict(type="RandomFlip", prob=0.5),
            dict(
                type="PhotoMetricDistortion",
                brightness_delta=16,
                contrast_range=(0.8, 1.25),
                saturation_range=(0.8, 1.25),
                hue_delta=5,
            ),
        ],
    ),
)
# Near the top of the training range, which helps small objects and costs no training time.
val_dataloader = dict(dataset=dict(type="DetectionDataset", pipeline=[dict(type="Resize", scale=(448, 336))]))
