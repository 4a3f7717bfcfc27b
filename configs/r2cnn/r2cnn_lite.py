"""R2CNN that trains in minutes on a CPU."""

_base_ = "../_base_/two_stage_lite_rotated.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(roi_layer=dict(output_size=[(5, 5), (7, 2), (2, 7)])),
        branches=dict(
            rotated=dict(
                bbox_coder=dict(type="ElongationCoder"),
                reg_class_agnostic=True,
                iou_aware=True,
                loss_bbox=dict(type="KLDLoss", sqrt=True, loss_weight=8.0),
            ),
            horizontal=dict(
                bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=(0.1, 0.1, 0.2, 0.2)),
                reg_class_agnostic=True,
                iou_aware=True,
                loss_bbox=dict(type="IoULoss", loss_weight=3.0),
            ),
        ),
    ),
    test_cfg=dict(branches=dict(horizontal=dict(nms=dict(iou_threshold=0.5)))),
)
