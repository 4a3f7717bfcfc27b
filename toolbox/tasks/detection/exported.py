"""Detections from an exported file, and whether they are those of PyTorch."""

import numpy as np

from toolbox.deferred import Tensor, torch
from toolbox.errors import InputError
from toolbox.structures import Batch, Detections, Fields
from toolbox.structures.cut import USUAL_CAP, Cut
from toolbox.structures.detections import in_original_pixels
from toolbox.tasks.base import TOLERANCE, ExportedGraph

PIXEL_TOLERANCE = 0.1
# Rounding decides between boxes of nearly equal score, or of an IoU at the threshold, so a few may differ.
LEAST_SHARE = 0.9


def exported_detections(graph: ExportedGraph, batch: Batch, cut: Cut | None) -> list[Detections]:
    cut = cut or Cut(graph.prediction_settings()["score_thr"], capped=True)
    out, caps = graph.run(batch, score_thr=np.array(cut.score_thr, np.float32)), _caps(graph) if cut.capped else {}
    settings = graph.prediction_settings()
    by_branch: dict[str, dict[str, Tensor]] = {}
    for name, values in out.items():
        branch, dot, column = name.rpartition(".")
        by_branch.setdefault(branch, {})[column] = (
            values if settings.get("fixed") else values[:, : caps.get(branch + dot)]
        )

    def rows(columns: dict[str, Tensor], image: int, branches: dict[str, Detections]) -> Detections:
        own = {name: values[image, columns["labels"][image] >= 0] for name, values in columns.items()}
        boxes, scores, labels = (own.pop(name) for name in ("boxes", "scores", "labels"))
        fields = Fields.from_outputs(own, boxes, graph.facts.get("about_fields"))
        return Detections(boxes, scores, labels, fields, branches)

    headline = by_branch.pop("")
    found = [
        rows(headline, image, {name: rows(columns, image, {}) for name, columns in by_branch.items()})
        for image in range(len(batch))
    ]
    if settings.get("fixed"):  # such a graph leaves the threshold and NMS to its caller
        found = [each[each.scores > cut.score_thr] for each in found]
        found = [each if settings["iou_threshold"] is None else each.nms(settings["iou_threshold"]) for each in found]
        found = [each[: caps.get("")] for each in found]
    return in_original_pixels(found, batch)


def _caps(graph: ExportedGraph) -> dict[str, int]:
    """As in a checkpoint, they rise to the most crowded image that is scored."""
    settings, most = graph.prediction_settings(), graph.facts.get("max_objects", 0)
    caps = settings.get("caps", {})
    if most <= max(USUAL_CAP, settings["facts"].get("max_objects", 0), caps.get("", 0)):
        return caps
    if not caps:
        raise InputError(
            f"{graph.source}: it gives too few boxes for an image with {most} objects. Export its checkpoint again."
        )
    return {prefix: max(cap, most) for prefix, cap in caps.items()}


def difference(expected: Detections, found: Detections) -> str | None:
    for name, branch in expected.branches.items():
        if problem := difference(branch, found.branches[name]):
            return f"in the branch {name}, {problem}"
    same, total = count_same(expected, found), max(len(expected), len(found))
    return None if same >= LEAST_SHARE * total else f"{same} of {total} detections are the same"


def count_same(a: Detections, b: Detections) -> int:
    """How many detections of one have their like in the other, whichever way round gives fewer."""
    alike = (a.labels[:, None] == b.labels) & ((a.scores[:, None] - b.scores).abs() <= TOLERANCE)
    rows, columns = alike.nonzero(as_tuple=True)
    near = (a.box_type.centres(a.boxes)[rows] - b.box_type.centres(b.boxes)[columns]).norm(dim=1) <= PIXEL_TOLERANCE
    rows, columns = rows[near], columns[near]
    # Corners, since a rotated box can be written in several ways.
    gaps = torch.cdist(a.box_type.corners(a.boxes[rows]).double(), b.box_type.corners(b.boxes[columns]).double())
    same = gaps.amin(2).amax(1) <= PIXEL_TOLERANCE
    for name, field in a.fields.typed().items():
        same &= field[rows].same(b.fields.typed()[name][columns])
    return min(len(rows[same].unique()), len(columns[same].unique()))
