"""The models, weights and batch that both sides are given. This runs in both environments, so it needs only NumPy."""

import zlib

import numpy as np

# Each family's package and stock config, and our recipe for which its checkpoint is published.
STOCK = {
    "retinanet": ("mmdet", "retinanet/retinanet_r50_fpn_1x_coco.py", "retinanet_r50_coco"),
    "fcos": ("mmdet", "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", None),
    "fcos_tricks": (
        "mmdet",
        "fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py",
        "fcos_r50_coco",
    ),
    "faster_rcnn": ("mmdet", "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "faster_rcnn_r50_coco"),
    "mask_rcnn": ("mmdet", "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", None),
    "yolov3": ("mmdet", "yolo/yolov3_d53_8xb8-ms-608-273e_coco.py", "yolov3_d53_coco"),
    "rtmdet": ("mmdet", "rtmdet/rtmdet_tiny_8xb32-300e_coco.py", "rtmdet_tiny_coco"),
    "rtmdet_m": ("mmdet", "rtmdet/rtmdet_m_8xb32-300e_coco.py", "rtmdet_m_coco"),
    "rotated_retinanet": (
        "mmrotate",
        "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py",
        "rotated_retinanet_r50_dota",
    ),
    "rotated_retinanet_oc": ("mmrotate", "rotated_retinanet/rotated-retinanet-rbox-oc_r50_fpn_1x_dota.py", None),
    "rotated_retinanet_le135": ("mmrotate", "rotated_retinanet/rotated-retinanet-rbox-le135_r50_fpn_1x_dota.py", None),
    "rotated_fcos": ("mmrotate", "rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota.py", "rotated_fcos_r50_dota"),
    "rotated_faster_rcnn": ("mmrotate", "rotated_faster_rcnn/rotated-faster-rcnn-le90_r50_fpn_1x_dota.py", None),
    "oriented_rcnn": ("mmrotate", "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py", "oriented_rcnn_r50_dota"),
    "rotated_rtmdet": ("mmrotate", "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py", "rotated_rtmdet_tiny_dota"),
}

CLASSES = 3
OBJECTS = (9, 4, 0)
# A sampler that takes every candidate leaves nothing to chance.
EVERYTHING = {"num": 1_000_000, "pos_fraction": 0.5}
ROIS = 8  # of each image, whose second-stage outputs are compared


def is_rotated(family):
    return family.startswith(("rotated", "oriented"))


def batch(family):
    """For three images of different sizes: RGB pixels, boxes and labels. The last has no objects."""
    rng = np.random.default_rng(0)
    # RTMDet's pipeline pads images before its model sees them.
    sizes = [(256, 192), (224, 160) if "rtmdet" in family else (200, 150), (160, 128)]
    images = []
    for (width, height), count in zip(sizes, OBJECTS, strict=True):
        coarse = rng.integers(0, 200, (height // 16 + 1, width // 16 + 1, 3)).repeat(16, 0).repeat(16, 1)
        pixels = (coarse[:height, :width] + rng.integers(0, 56, (height, width, 3))).astype(np.uint8)
        sides = np.sort(np.exp(rng.uniform(np.log(14), np.log(110), (count, 2))))[:, ::-1]
        reach = sides[:, :1] / 2
        centres = rng.uniform(reach, np.array([width, height]) - reach)
        if is_rotated(family):
            boxes = np.column_stack([centres, sides, rng.uniform(-1.5, 1.5, count)])
        else:
            sides = rng.permuted(sides, axis=1)
            boxes = np.column_stack([centres - sides / 2, centres + sides / 2])
        images.append((pixels, boxes.astype(np.float32), rng.integers(0, CLASSES, count)))
    return images


def tensor(name, shape, scale, offset):
    """Random weights that follow from four small values, so that none need be stored."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if name.endswith("num_batches_tracked"):
        return np.zeros(shape, np.int64)
    return np.asarray(rng.standard_normal(shape, np.float32).clip(-2, 2) * scale + offset, np.float32)
