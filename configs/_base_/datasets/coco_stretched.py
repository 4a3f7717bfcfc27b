"""COCO 2017 as the real-time transformers see it: stretched to a square."""

_base_ = "coco.py"

stretch = dict(type="Resize", scale=(640, 640), keep_ratio=False)
flip = dict(type="RandomFlip", prob=0.5)

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="PhotoMetricDistortion"),
            dict(type="RandomResize", scale=(640, 640), ratio_range=(0.4, 1.8), keep_ratio=False),
            dict(type="RandomCrop", crop_size=(640, 640)),
            dict(type="Pad", size=(640, 640)),
            flip,
        ],
        final_stage=dict(fraction=0.025, pipeline=[flip, stretch]),
    )
)
val_dataloader = dict(dataset=dict(pipeline=[stretch]))
