"""The large RTMDet. The smaller ones scale its depth and width."""

norm = dict(type="SyncBN")

model = dict(
    type="RTMDet",
    # Blue first, as in the published models, so that their weights fit.
    data_preprocessor=dict(mean=(103.53, 116.28, 123.675), std=(57.375, 57.12, 58.395), to_bgr=True),
    backbone=dict(type="CSPNeXt", deepen_factor=1.0, widen_factor=1.0, norm_cfg=norm),
    neck=dict(type="CSPNeXtPAFPN", out_channels=256, num_csp_blocks=3, norm_cfg=norm),
    head=dict(type="RTMDetHead", exp_on_reg=True, norm_cfg=norm, loss_cls=dict(type="QualityFocalLoss")),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", topk=13)),
)
