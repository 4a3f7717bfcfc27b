"""Boxes on images, and the report of a run. A picture is an [H, W, 3] uint8 RGB array."""

from toolbox.visualization.boxes import draw_boxes, draw_detections
from toolbox.visualization.files import save_picture
from toolbox.visualization.report import render_report
from toolbox.visualization.sheets import contact_sheet, side_by_side

__all__ = ["contact_sheet", "draw_boxes", "draw_detections", "render_report", "save_picture", "side_by_side"]
