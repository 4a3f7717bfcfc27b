"""Two stages on ResNet-50 and a pyramid of strides 4 to 64, as published for Faster R-CNN with FPN."""

_base_ = "r50_fpn.py"

model = dict(
    type="FasterRCNN",
    neck=dict(start_level=0, add_extra_convs=False),
    rpn_head=dict(
        type="RPNHead",
        anchor_generator=dict(type="AnchorGenerator", octave_base_scale=8, scales_per_octave=1, ratios=[0.5, 1, 2]),
        loss_cls=dict(type="CrossEntropyLoss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(
            type="SingleRoIExtractor",
            roi_layer=dict(output_size=7, sampling_ratio=0),
            featmap_strides=[4, 8, 16, 32],
        ),
        fc_out_channels=1024,
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(
                type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3, match_enclosing=True
            ),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5),
        ),
        rpn_proposal=dict(nms_pre=2000, max_per_img=1000, nms=dict(iou_threshold=0.7)),
        rcnn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False),
            sampler=dict(type="RandomSampler", num=512, pos_fraction=0.25),
        ),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=1000, max_per_img=1000, nms=dict(iou_threshold=0.7)),
        rcnn=dict(nms=dict(iou_threshold=0.5)),
    ),
)
