"""Imported models against numbers that MMDetection and MMRotate gave for the same weights and batch."""

import pytest
from convert.mmdet import foreign

from toolbox.apis.importing import import_model
from tools.agreement import ours, small


def errors_after_import(folder, family, changes=None):
    import_model(*foreign.write(folder, family, changes), folder / "out.pth")
    return ours.errors_of(folder / "out.pth", family, foreign.numbers(family), ours.thinned)


@pytest.mark.parametrize("family", small.FAMILIES)
def test_head_outputs_detections_and_losses_are_the_peers(family, tmp_path):
    errors = errors_after_import(tmp_path, family)
    assert {kind: error for kind, error in errors.items() if not error <= ours.LIMITS[kind]} == {}


@pytest.mark.parametrize(
    ("family", "model", "kind"),
    [
        ("fcos", {"backbone": {"style": "pytorch"}}, "head"),
        ("fcos", {"data_preprocessor": {"bgr_to_rgb": True}}, "head"),
        ("rotated_retinanet", {"bbox_head": {"anchor_generator": {"angle_version": None}}}, "boxes"),
        ("rotated_retinanet", {"bbox_head": {"bbox_coder": {"edge_swap": True}}}, "loss"),
        ("oriented_rcnn", {"train_cfg": {"rpn": {"allowed_border": -1}}}, "loss"),
    ],
)
def test_an_option_that_was_lost_would_be_noticed(family, model, kind, tmp_path):
    assert errors_after_import(tmp_path, family, {"model": model})[kind] > 10 * ours.LIMITS[kind]
