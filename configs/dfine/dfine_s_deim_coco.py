"""D-FINE-S trained DEIM's way: its class loss, more objects in an image until mid-run, and a rate that ends at half."""

_base_ = "dfine_s_coco.py"

mixing = [dict(type="Mosaic", prob=0.5), dict(type="MixUp", prob=0.5)]

model = dict(head=dict(activation="silu", loss_cls=dict(type="MatchabilityAwareLoss")))
train_dataloader = dict(
    dataset=dict(
        pipeline=[*_base_.train_dataloader.dataset.pipeline, *mixing],
        final_stage=dict(_delete_=True, fraction=0.5),
    )
)
optim_wrapper = dict(optimizer=dict(lr=4e-4))
param_scheduler = [*_base_.param_scheduler, dict(type="CosineAnnealingLR", begin=64, eta_min_ratio=0.5)]
