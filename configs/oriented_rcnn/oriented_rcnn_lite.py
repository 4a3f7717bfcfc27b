"""Oriented R-CNN that trains in minutes on a CPU."""

_base_ = "../_base_/two_stage_lite_rotated.py"

model = dict(
    rpn_head=dict(bbox_coder=dict(type="MidpointOffsetCoder")),
    roi_head=dict(
        branches=dict(
            bbox=dict(
                reg_class_agnostic=True, iou_aware=True, loss_bbox=dict(type="KLDLoss", sqrt=True, loss_weight=8.0)
            )
        )
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms=dict(iou_threshold=0.8)),
        # Early proposals of thin objects seldom reach an IoU of 0.5.
        rcnn=dict(assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.4, neg_iou_thr=0.4, match_low_quality=False)),
    ),
    # About as many as in training: the second stage has not learned to reject the poorer ones.
    test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=100, nms=dict(iou_threshold=0.8))),
)
