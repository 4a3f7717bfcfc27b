"""Mask R-CNN R50-FPN on COCO, 1x."""

_base_ = "../faster_rcnn/faster_rcnn_r50_coco.py"

mask = dict(
    type="MaskBranch",
    roi_extractor=dict(roi_layer=dict(output_size=14, sampling_ratio=0), featmap_strides=[4, 8, 16, 32]),
    num_convs=4,
    channels=256,
    norm_cfg=None,
    class_agnostic=False,
    dice_weight=0,
    num_samples=128,
)
model = dict(type="MaskRCNN", fields=dict(mask=mask))
