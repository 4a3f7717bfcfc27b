"""Operators on boxes: tensors in, tensors out.

A horizontal box is ``x1, y1, x2, y2``. A rotated box is ``cx, cy, w, h, angle``, with the angle in radians,
positive clockwise on screen. Geometry is computed in float32 or better, whatever the inputs' precision.
"""

from typing import TYPE_CHECKING

from toolbox.deferred import exporting

if TYPE_CHECKING:
    from toolbox.ops.overlap import box_iou, box_iou_rotated
    from toolbox.ops.pooling import roi_align_rotated
    from toolbox.ops.rectangles import canonical_rbox, polygon_to_rbox, rbox_to_polygon
    from toolbox.ops.suppression import nms, nms_rotated

__all__ = [
    "box_iou",
    "box_iou_rotated",
    "canonical_rbox",
    "nms",
    "nms_rotated",
    "polygon_to_rbox",
    "rbox_to_polygon",
    "roi_align_rotated",
]

__getattr__ = exporting(
    __name__,
    {
        "toolbox.ops.overlap": ["box_iou", "box_iou_rotated"],
        "toolbox.ops.pooling": ["roi_align_rotated"],
        "toolbox.ops.rectangles": ["canonical_rbox", "polygon_to_rbox", "rbox_to_polygon"],
        "toolbox.ops.suppression": ["nms", "nms_rotated"],
    },
)
