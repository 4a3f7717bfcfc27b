"""RetinaNet that trains in minutes on a CPU."""

_base_ = [
    "../_base_/runtime/default.py",
    "../_base_/models/r18_lite.py",
    "../_base_/datasets/lite.py",
    "../_base_/schedules/lite.py",
]

model = dict(
    type="RetinaNet",
    head=dict(
        type="RetinaHead",
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        # Small anchors, since objects shrink with the image.
        anchor_generator=dict(type="AnchorGenerator", octave_base_scale=2.5, scales_per_octave=2, center_offset=0.5),
        loss_cls=dict(type="FocalLoss"),
        loss_bbox=dict(type="IoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(assigner=dict(type="MaxIoUAssigner")),
    test_cfg=dict(nms=dict(iou_threshold=0.5)),
)
