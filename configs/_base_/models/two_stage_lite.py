"""Two stages on the lite pyramid, with few proposals and a narrow RoI head."""

_base_ = "r18_lite.py"

model = dict(
    type="FasterRCNN",
    rpn_head=dict(
        type="RPNHead",
        # Small anchors, since objects shrink with the image.
        anchor_generator=dict(type="AnchorGenerator", octave_base_scale=2.5, scales_per_octave=2, center_offset=0.5),
        # Few of the sampled anchors are positive. Unweighted, the second stage's losses would drown these.
        loss_cls=dict(type="CrossEntropyLoss", loss_weight=4.0),
        loss_bbox=dict(type="L1Loss", loss_weight=4.0),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(type="SingleRoIExtractor", finest_scale=40),
        fc_out_channels=256,
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.3, match_enclosing=True),
            sampler=dict(type="RandomSampler", num=256, pos_fraction=0.5),
        ),
        rpn_proposal=dict(nms_pre=300, max_per_img=300),
        rcnn=dict(sampler=dict(type="RandomSampler", num=128, pos_fraction=0.4)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=300), rcnn=dict(score_thr=0.02, nms=dict(iou_threshold=0.5))),
)
