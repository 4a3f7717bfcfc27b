"""What `Selection` and `ProposalSelection` do, with shapes that do not depend on what is found."""

from typing import Any

import torch
from torch import Tensor

from toolbox.convert.onnx.suppression import best, fast_survivors, greedy_survivors
from toolbox.models.detectors.proposals import ProposalSelection
from toolbox.models.detectors.selection import Selection
from toolbox.models.heads import Candidates
from toolbox.models.heads.roi import Proposals
from toolbox.models.samplers import take
from toolbox.structures import HORIZONTAL, box_type_of


def padded_detections(
    candidates: Candidates, select: Selection, sizes: Tensor, score_thr: Tensor
) -> tuple[Tensor, ...]:
    """Boxes, scores and labels, each [B, max_per_img, ...], best first. Padding has the label -1, and zeros."""
    classes, flat = candidates.scores.shape[2], candidates.scores.flatten(1)
    levels, start = [], 0
    for count in candidates.counts:
        scores, places = best(flat.narrow(1, start, count * classes), select.nms_pre)
        levels.append((scores, places + start))
        start = start + count * classes
    scores, order = best(torch.cat([scores for scores, _ in levels], 1), len(levels) * select.nms_pre)
    # Only as many as pass in the busiest image go on, so a quiet batch is quick.
    passing: Any = (scores > score_thr).sum(1).max().clamp(min=2).item()
    torch._check(passing >= 2)
    head = torch.arange(passing)
    scores, order = scores.index_select(1, head), order.index_select(1, head)
    places = torch.cat([places for _, places in levels], 1).gather(1, order)
    passed = scores > score_thr
    if candidates.factors is not None:
        scores, order = (scores * candidates.factors.gather(1, places // classes)).where(passed, -1).topk(passing)
        places, passed = places.gather(1, order), scores >= 0

    per_class = candidates.boxes.ndim == 4
    boxes = take(candidates.boxes.flatten(1, 2), places) if per_class else take(candidates.boxes, places // classes)
    boxes, large = select.fitted(boxes, sizes.unsqueeze(1))
    labels = (places % classes).where(passed & large, -1)
    if select.fast:
        kept = fast_survivors(boxes, labels, select.iou_threshold)
    else:
        kept = greedy_survivors(boxes, labels, classes, select.iou_threshold, select.max_per_img)
    scores, order = best(scores.where(kept, -1), select.max_per_img)
    found = scores >= 0
    boxes, labels = take(boxes, order).where(found.unsqueeze(2), 0), labels.gather(1, order).where(found, -1)
    return boxes, scores.clamp(min=0), labels


def padded_proposals(candidates: Candidates, select: ProposalSelection, sizes: Tensor) -> Proposals:
    boxes, scores = select.boxes_of(candidates, sizes), candidates.scores.squeeze(2)
    box_type = box_type_of(boxes)
    levels = torch.cat([torch.full((count,), level) for level, count in enumerate(candidates.counts)])
    groups = levels.expand_as(scores).where(box_type.sizes(boxes).amin(2) > 0, -1)
    kept = greedy_survivors(
        HORIZONTAL.convert(boxes), groups, len(candidates.counts), select.iou_threshold, select.max_per_img
    )
    scores, places = best(scores.where(kept, -1), select.max_per_img)
    return Proposals.among(take(boxes, places), scores >= 0)
