"""In the form for export, what a predictor does to a detector's list: back to the image, and one label for each box.

A `frame` [6] has the scale and the offset, each in x and y, that led from an image to the network's input, and that
image's width and height. With a width of 0, lists stay as they are.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from toolbox.models.detectors.padded_selection import greatest_count
from toolbox.models.samplers import take
from toolbox.ops.backends.portable import horizontal_iou, rotated_iou
from toolbox.registry import FIELDS
from toolbox.structures import HORIZONTAL, Field, Keypoints, Masks, Points, box_type_of
from toolbox.structures.detections import SAME_OBJECT_IOU

Rows = Mapping[str, Tensor]


def can_be_moved(field: str) -> bool:
    """A mask lies on its box, and so moves with it."""
    known = (Field, Points, Keypoints, Masks)
    return (FIELDS.get(field) or Field).transformed in [kind.transformed for kind in known]


def shown(rows: Rows, frame: Tensor, one_label: bool) -> dict[str, Tensor]:
    """Still in the pixels of the input. Those that go become padding, at the end."""
    scale, offset, size = frame.view(3, 2).unbind()
    boxes, labels, framed = rows["boxes"], rows["labels"], size[0] > 0
    kept, low, high = labels >= 0, offset, offset + size * scale
    if box_type_of(boxes) is HORIZONTAL:
        fitted = torch.minimum(torch.maximum(boxes, low.repeat(2)), high.repeat(2))
        visible = (fitted[..., 2:] > fitted[..., :2]).all(2)
    else:
        centres, sides, angles = boxes.split([2, 2, 1], 2)
        tall = sides[..., :1] < sides[..., 1:]
        turned = angles + tall * (torch.pi / 2)
        fitted = torch.cat(
            [centres, sides.flip(2).where(tall, sides), turned - torch.pi * (turned / torch.pi + 0.5).floor()], 2
        )
        reach = (sides * angles.cos().abs() + sides.flip(2) * angles.sin().abs()) / 2
        visible = ((centres + reach > low) & (centres - reach < high)).all(2)
    boxes, kept = fitted.where(framed, boxes), kept & (visible | ~framed)
    if one_label:
        kept = kept & ~_outranked(boxes, labels.where(kept & framed, -1))
    places = torch.arange(kept.shape[1])
    order = places.where(kept, places + 2**30).argsort(1)
    kept, images = kept.gather(1, order), torch.arange(kept.shape[0]).unsqueeze(1)
    return {
        name: values[images, order] for name, values in rows.items() if name not in ("boxes", "scores", "labels")
    } | {
        "boxes": take(boxes, order) * kept.unsqueeze(2),
        "scores": rows["scores"].gather(1, order) * kept,
        "labels": labels.gather(1, order).where(kept, -1),
    }


def _outranked(boxes: Tensor, labels: Tensor) -> Tensor:
    """[B, K]: the boxes that a surer one of another class stands for. Only as many as an image has are compared."""
    places = torch.arange(labels.shape[1])
    looked = torch.arange(greatest_count((labels >= 0).flip(1).cumsum(1) > 0, at_least=2))
    some, theirs = (each.index_select(1, looked.clamp(max=labels.shape[1] - 1)) for each in (boxes, labels))
    iou = horizontal_iou if box_type_of(boxes) is HORIZONTAL else rotated_iou
    close = (iou(some.unsqueeze(2), some.unsqueeze(1)) > SAME_OBJECT_IOU) & (looked.unsqueeze(1) < looked)
    close = close & (theirs >= 0).unsqueeze(2)
    leads = ~(close & ~close.any(1).unsqueeze(2)).any(1)  # two rounds of greedy suppression
    beaten = (close & leads.unsqueeze(2) & (theirs.unsqueeze(2) != theirs.unsqueeze(1))).any(1)
    return beaten.index_select(1, places.clamp(max=looked.shape[0] - 1)) & (labels >= 0)


def in_image(rows: Rows, frame: Tensor) -> dict[str, Tensor]:
    """In the pixels of the image, and no longer than the busiest image needs."""
    scale, offset, size = frame.view(3, 2).unbind()
    scale, boxes, found = scale.where(size > 0, 1), rows["boxes"], rows["labels"] >= 0
    if box_type_of(boxes) is HORIZONTAL:
        moved = (boxes - offset.repeat(2)) / scale.repeat(2)
    else:
        centres, sides, angles = boxes.split([2, 2, 1], 2)
        along = torch.cat([angles.cos(), angles.sin()], 2)
        stretch = torch.stack([(each / scale).square().sum(2).sqrt() for each in (along, along.flip(2))], 2)
        direction = along / scale
        turn = (along[..., 0] * direction[..., 1] - along[..., 1] * direction[..., 0]) / (along * direction).sum(2)
        moved = torch.cat([(centres - offset) / scale, sides * stretch, angles + turn.atan().unsqueeze(2)], 2)
    result = {"boxes": moved * found.unsqueeze(2), "scores": rows["scores"], "labels": rows["labels"]}
    for name, values in rows.items():
        if issubclass(FIELDS.get(name) or Field, Points | Keypoints):
            values = torch.cat([(values[..., :2] - offset) / scale, values[..., 2:]], -1)
        result.setdefault(name, values)
    places = torch.arange(greatest_count(found | (size[0] == 0), at_least=0))
    return {name: values.index_select(1, places) for name, values in result.items()}
