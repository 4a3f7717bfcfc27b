"""Generated inputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from toolbox import ops
from toolbox.data.loading.collate import collate
from toolbox.data.sample import Sample
from toolbox.registry import FIELDS
from toolbox.structures import Batch, BoxType, Fields, Keypoints, Mask, Masks, Targets, box_type_named
from toolbox.structures.fields import field_names

CLASSES = ("a", "b", "c")
SIZE = (96, 64)
STRIDES = (8, 16, 32)
OBJECT_COUNTS = {"an ordinary batch": (3, 1), "a batch without objects": (0, 0), "a crowded batch": (150, 0)}


def example_batch(counts: Sequence[int], box_type: BoxType | str = "horizontal", size: tuple[int, int] = SIZE) -> Batch:
    """Images of noise with `counts` objects of three classes, always the same. Every seventh is to be ignored."""
    rng = np.random.default_rng(0)
    samples = []
    for count in counts:
        centres, sides = rng.uniform(10, 54, (count, 2)), rng.uniform(3, 40, (count, 2))
        boxes = np.column_stack([centres, sides, rng.uniform(-3, 3, count)])
        corners = ops.rbox_to_polygon(torch.tensor(boxes)).numpy()
        image = rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
        plain = {name: torch.full((count, *FIELDS.get(name).shape), 20.0) for name in field_names(on_request=False)}
        masks = Masks([Mask.from_coco(own[:3].ravel().tolist()) for own in corners])
        points = Keypoints(torch.tensor(np.column_stack([centres, np.full(count, 2)])).unsqueeze(1))
        fields = Fields(plain | {"mask": masks, "keypoints": points})
        samples.append(
            Sample(image, corners, rng.integers(0, len(CLASSES), count), np.arange(count) % 7 == 6, size, fields=fields)
        )
    return collate(samples, size, box_type_named(box_type) if isinstance(box_type, str) else box_type)


def example_targets(counts: Sequence[int], box_type: BoxType) -> Targets:
    return example_batch(counts, box_type).targets


def example_maps(channels: Sequence[int], strides: Sequence[int] = STRIDES) -> tuple[Tensor, ...]:
    """For a batch of two images of `SIZE`."""
    return tuple(torch.randn(2, c, SIZE[1] // s, SIZE[0] // s) for c, s in zip(channels, strides, strict=True))


def example_boxes(count: int, box_type: BoxType) -> Tensor:
    """Boxes that all hold the point (50, 50). Rotated ones lie at any angle, with either side the longer."""
    boxes = box_type.from_centres(47 + 6 * torch.rand(count, 2), 10 + 50 * torch.rand(count, 2))
    boxes[:, 4:] = 8 * torch.rand(count, 1) - 4
    return boxes
