"""GFL R50 on COCO, 1x, with the paper's ATSS assignment."""

_base_ = [
    "toolbox::_base_/runtime/default.py",
    "toolbox::_base_/models/r50_fpn.py",
    "toolbox::_base_/datasets/coco.py",
    "toolbox::_base_/schedules/sgd_1x.py",
]

model = dict(
    type="SingleStageDetector",
    neck=dict(add_extra_convs="on_output"),
    head=dict(type="GFLHead"),
    train_cfg=dict(assigner=dict(type="ATSSAssigner", topk=9)),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
