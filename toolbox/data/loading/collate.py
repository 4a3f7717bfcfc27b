"""From samples to a batch."""

from collections.abc import Iterable, Sequence

import numpy as np

from toolbox.data.sample import Sample, Size
from toolbox.deferred import torch
from toolbox.structures import Batch, BatchTargets, BoxType, Targets


def padded_size(sizes: Iterable[Size], divisor: int) -> Size:
    """The smallest multiples of `divisor` that hold every size."""
    width, height = (-(-max(sides) // divisor) * divisor for sides in zip(*sizes, strict=True))
    return width, height


def collate_images(samples: Sequence[Sample], size: Size, targets: BatchTargets | None = None) -> Batch:
    """Pad the images to `size`, and put them beside `targets` of any task."""
    inputs = np.zeros((len(samples), size[1], size[0], samples[0].image.shape[2]), samples[0].image.dtype)
    for slot, sample in zip(inputs, samples, strict=True):
        width, height = sample.size
        if width > size[0] or height > size[1]:
            raise ValueError("a transform made an image larger than its `output_size` said")
        slot[:height, :width] = sample.image
    return Batch(
        inputs=torch.from_numpy(inputs),
        sizes=torch.tensor([s.size for s in samples]),
        targets=targets,
        matrices=torch.from_numpy(np.stack([s.matrix for s in samples])),
        original_sizes=[s.original_size for s in samples],
    )


def collate(samples: Sequence[Sample], size: Size, box_type: BoxType) -> Batch[Targets]:
    """`collate_images` for detection: corners become boxes. Those of no area, which validation keeps, go."""
    samples = [
        s.keep_objects(has_area) if not (has_area := np.ptp(s.corners, axis=1).all(1)).all() else s for s in samples
    ]
    boxes = [box_type.clip(box_type.from_corners(torch.tensor(s.corners)), s.size) for s in samples]
    fields = [sample.fields.typed() for sample in samples]
    targets = Targets.pad(
        boxes,
        [torch.tensor(s.labels) for s in samples],
        [torch.tensor(s.ignored) for s in samples],
        {name: [own[name].target(its) for own, its in zip(fields, boxes, strict=True)] for name in fields[0]},
    )
    return collate_images(samples, size, targets)
