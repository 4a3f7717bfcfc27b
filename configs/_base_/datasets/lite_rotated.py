"""Any dataset seen from above, where objects are small and lie at every angle. Tile very large images first."""

scale = (576, 432)  # limits for the long and the short side

train_dataloader = dict(
    dataset=dict(
        type="DetectionDataset",
        pipeline=[
            dict(type="RandomResize", scale=scale, ratio_range=(0.7, 1.25)),
            dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
            dict(type="RandomRotate", prob=0.3),
            # Most of such an image is background. Many small windows show more objects than a few large ones.
            dict(type="RandomCrop", crop_size=(192, 192), around_object=0.8),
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
val_dataloader = dict(dataset=dict(type="DetectionDataset", pipeline=[dict(type="Resize", scale=scale)]))
