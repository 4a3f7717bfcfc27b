"""The selections in the form for export: standard operators, and shapes that do not depend on what is found."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops import while_loop

from toolbox.models.branches import FieldBranches
from toolbox.models.detectors.proposals import ProposalSelection
from toolbox.models.detectors.selection import Selection
from toolbox.models.heads import Candidates
from toolbox.models.heads.roi import Proposals
from toolbox.models.samplers import take
from toolbox.ops.backends.portable import horizontal_iou, rotated_iou
from toolbox.structures import HORIZONTAL, ROTATED, box_type_of


def padded_detections(
    candidates: Candidates, select: Selection, sizes: Tensor, score_thr: Tensor, capped: bool
) -> dict[str, Tensor]:
    """Boxes, scores, labels and the fields, each [B, K, ...], best first. Padding has the label -1, and a box of zeros.

    K is `max_per_img` or, unless `capped`, the most that an image has if that is more.
    """
    # Only as many as pass in the busiest image go on, so a quiet batch is quick: first the priors, then their classes.
    classes, surest = candidates.scores.shape[2], candidates.scores.amax(2)
    peaks, priors = best(surest, greatest_count(surest > score_thr, at_least=2))
    table, start = take(candidates.scores, priors).where(peaks.unsqueeze(2) >= 0, -1), 0
    for count in candidates.counts:
        own = ((priors >= start) & (priors < start + count)).unsqueeze(2)
        chosen = table >= best(table.where(own, -1).flatten(1), select.nms_pre)[0].amin(1).view(-1, 1, 1)
        table = table.where(~own | (chosen if capped else chosen | (table > select.score_thr)), -1)
        start = start + count
    flat = table.flatten(1)
    passing = greatest_count(flat > score_thr, at_least=2)
    scores, places = best(flat, passing)
    places = priors.gather(1, places // classes) * classes + places % classes
    passed = scores > score_thr
    if candidates.factors is not None:
        scores, order = (scores * candidates.factors.gather(1, places // classes)).where(passed, -1).topk(passing)
        places, passed = places.gather(1, order), scores >= 0

    per_class = candidates.boxes.ndim == 4
    boxes = take(candidates.boxes.flatten(1, 2), places) if per_class else take(candidates.boxes, places // classes)
    boxes, large = select.fitted(boxes, sizes.unsqueeze(1))
    labels = (places % classes).where(passed & large, -1)
    if select.iou_threshold is None:
        kept = labels >= 0
    elif select.fast:
        kept = fast_survivors(boxes, labels, select.iou_threshold)
    else:
        kept = greedy_survivors(boxes, labels, classes, select.iou_threshold, select.max_per_img if capped else 2**30)
    scores, order = best(
        scores.where(kept, -1), select.max_per_img if capped else greatest_count(kept, max(select.max_per_img, 2))
    )
    found = scores >= 0
    boxes, labels = take(boxes, order).where(found.unsqueeze(2), 0), labels.gather(1, order).where(found, -1)
    rows = {"boxes": boxes, "scores": scores.clamp(min=0), "labels": labels}
    for name, values in candidates.fields.items():
        rows[name] = values[torch.arange(found.shape[0]).unsqueeze(1), places.gather(1, order) // classes]
    return rows


def best_candidates(candidates: Candidates, count: int) -> dict[str, Tensor]:
    """As `padded_detections` with no threshold and no NMS, in shapes that are known beforehand."""
    classes, factors = candidates.scores.shape[2], candidates.factors
    flat = (candidates.scores if factors is None else candidates.scores * factors.unsqueeze(2)).flatten(1)
    scores, places = flat.topk(min(count, flat.shape[1]))
    priors, images = places // classes, torch.arange(len(flat)).unsqueeze(1)
    boxes = (
        take(candidates.boxes.flatten(1, 2), places) if candidates.boxes.ndim == 4 else take(candidates.boxes, priors)
    )
    fields = {name: values[images, priors] for name, values in candidates.fields.items()}
    return {"boxes": boxes, "scores": scores, "labels": places - priors * classes, **fields}


def padded_fields(branches: FieldBranches, maps: Sequence[Tensor], rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For the `rows` of `padded_detections`. The branches look at as many as the busiest image has."""
    found = rows["labels"] >= 0
    count = greatest_count(found, at_least=2)
    looked, back = torch.arange(count).clamp(max=found.shape[1] - 1), found.cumsum(1).sub(1).clamp(min=0)
    boxes, labels = (rows[name].index_select(1, looked) for name in ("boxes", "labels"))
    images = torch.arange(found.shape[0]).unsqueeze(1)
    return {
        name: values[images, back] * found[(..., *[None] * (values.ndim - 2))]
        for name, values in branches.outputs(maps, boxes, labels.clamp(min=0)).items()
    }


def greatest_count(marked: Tensor, at_least: int) -> int:
    """The greatest count in a row, which the graph learns only as it runs."""
    count: Any = marked.sum(1).max().clamp(min=at_least).item()
    torch._check(count >= at_least)
    return count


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


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` for rows of any length. What a row lacks has the score -1 and place 0."""
    values, places = torch.cat([scores, scores.new_full((scores.shape[0], count), -1)], 1).topk(count)
    return values, places * (values >= 0)


def greedy_survivors(boxes: Tensor, groups: Tensor, group_count: int, iou_threshold: float, most: int) -> Tensor:
    """[B, N]: which of the boxes [B, N, D], sorted best first, survive within their group. Group -1 never does.

    Beyond the first `most` survivors of an image, the answer may be False.
    """
    if box_type_of(boxes) is ROTATED:
        return _one_by_one(boxes, groups, group_count, iou_threshold, most)
    images, count = groups.shape
    ranks = count - torch.arange(count)
    scores = ((groups.unsqueeze(1) == torch.arange(group_count).unsqueeze(1)) * ranks).float()
    limits = torch.tensor([most]), torch.tensor([float(iou_threshold)]), torch.tensor([0.5])
    # The operator lists (image, group, box) for each survivor, so its length is known only when it runs.
    listed = scores.nonzero().shape[0]
    chosen = torch.onnx.ops.symbolic(
        "NonMaxSuppression", (boxes, scores, *limits), dtype=torch.int64, shape=(listed, 3)
    )
    flat = chosen[:, 0] * count + chosen[:, 2]
    return torch.zeros(images * count).scatter(0, flat, torch.ones_like(flat).float()).view(images, count) > 0


def fast_survivors(boxes: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    """As `greedy_survivors`, but a box that is dropped still drops others."""
    iou = rotated_iou if box_type_of(boxes) is ROTATED else horizontal_iou
    places = torch.arange(groups.shape[1])
    rivals = (groups.unsqueeze(2) == groups.unsqueeze(1)) & (places.unsqueeze(1) < places)
    return ~(rivals & (iou(boxes.unsqueeze(2), boxes.unsqueeze(1)) > iou_threshold)).any(1) & (groups >= 0)


def _one_by_one(boxes: Tensor, groups: Tensor, group_count: int, iou_threshold: float, most: int) -> Tensor:
    """A Loop: keep each group's best waiting box, and drop its rivals. Memory grows with N, not with its square."""
    places, members = torch.arange(groups.shape[1]), groups.unsqueeze(1) == torch.arange(group_count).unsqueeze(1)

    def unfinished(turn: Tensor, waiting: Tensor, kept: Tensor) -> Tensor:
        return (turn < most) & waiting.any()

    def settle_one(turn: Tensor, waiting: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        firsts = (members & waiting.unsqueeze(1)).int().argmax(2)
        first = firsts.gather(1, groups.clamp(min=0))
        winner = (places == first) & waiting
        rivals = rotated_iou(take(boxes, first), boxes) > iou_threshold
        return turn + 1, waiting & ~winner & ~rivals, kept | winner

    start = torch.zeros((), dtype=torch.long), groups >= 0, groups < -1
    return while_loop(unfinished, settle_one, start)[2]
