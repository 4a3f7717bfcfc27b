_base_ = "r50_fpn.py"

model = dict(
    type="FCOS",
    box_type="rotated",
    neck=dict(add_extra_convs="on_output", relu_before_extra_convs=True),
    head=dict(type="FCOSHead", norm_on_bbox=True, loss_bbox=dict(type="RotatedIoULoss")),
    train_cfg=dict(assigner=dict(type="FCOSAssigner", center_sampling=True)),
    test_cfg=dict(nms_pre=2000, nms=dict(iou_threshold=0.1), max_per_img=2000),
)
