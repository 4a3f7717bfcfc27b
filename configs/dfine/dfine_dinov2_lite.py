"""D-FINE's decoder on frozen DINOv2 tokens."""

_base_ = "../dinov2/dinov2_lite.py"

model = dict(
    type="SingleStageDetector",
    head=dict(
        _delete_=True,
        type="DFINEHead",
        num_queries=100,
        num_heads=4,
        feedforward_channels=256,
        num_denoising=40,
        bbox_coder=dict(type="DeltaXYWHBBoxCoder"),
        loss_cls=dict(type="MatchabilityAwareLoss"),
        loss_bbox=dict(type="L1Loss", loss_weight=1.0),
    ),
    train_cfg=None,
    test_cfg=dict(score_thr=0.01, nms=dict(iou_threshold=0.7)),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
