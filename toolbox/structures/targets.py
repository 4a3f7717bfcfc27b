"""The labelled objects of a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from toolbox.deferred import Device, Tensor, torch
from toolbox.structures.boxes import BoxType, box_type_of
from toolbox.structures.fields import LabelledFields


@dataclass(frozen=True)
class Targets:
    """Objects padded to the same count G >= 1 in every image. Padding is a unit box, so its geometry is finite."""

    boxes: Tensor  # [B, G, D]
    labels: Tensor  # [B, G]
    valid: Tensor  # [B, G]: an object to learn from
    ignored: Tensor  # [B, G]: crowd, difficult or mostly cut off; neither object nor background
    any_ignored: bool  # known on the host, so that asking never waits for the device
    fields: Mapping[str, Tensor] = field(default_factory=LabelledFields)  # each [B, G, ...]
    seeds: Tensor | None = None  # [B], below 2**31: each image's own, for what a model samples at random
    sizes: Tensor | None = None  # [B, 2]: width and height before padding; 0 for the blank image of an idle process

    @property
    def box_type(self) -> BoxType:
        return box_type_of(self.boxes)

    @staticmethod
    def pad(
        boxes: Sequence[Tensor],
        labels: Sequence[Tensor],
        ignored: Sequence[Tensor] | None = None,
        fields: Mapping[str, Sequence[Tensor]] | None = None,
    ) -> "Targets":
        """From one tensor per image of each field."""
        counts = torch.tensor([len(image) for image in labels])
        present = torch.arange(max(int(counts.max()), 1)) < counts[:, None]

        def padded(per_image: Sequence[Tensor]) -> Tensor:
            values = torch.cat(list(per_image))
            table = values.new_zeros(*present.shape, *values.shape[1:])
            table[present] = values
            return table

        all_boxes = padded(boxes).float()
        all_boxes[~present] = box_type_of(all_boxes).from_centres(torch.zeros(2), torch.ones(2))
        skipped = torch.zeros_like(present) if ignored is None else padded(ignored)
        tables = LabelledFields({name: padded(values) for name, values in (fields or {}).items()})
        return Targets(all_boxes, padded(labels).long(), present & ~skipped, skipped, bool(skipped.any()), tables)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Targets":
        tensors = {name: function(getattr(self, name)) for name in ("boxes", "labels", "valid", "ignored")}
        fields = LabelledFields({name: function(values) for name, values in self.fields.items()})
        seeds, sizes = (None if values is None else function(values) for values in (self.seeds, self.sizes))
        return replace(self, **tensors, any_ignored=self.any_ignored, fields=fields, seeds=seeds, sizes=sizes)

    def of_image(self, index: int) -> "Targets":
        """A batch of one."""
        return self.map(lambda values: values.narrow(0, index, 1))

    def as_type(self, box_type: BoxType) -> "Targets":
        return replace(self, boxes=box_type.convert(self.boxes))

    def to(self, device: Device) -> "Targets":
        return self.map(lambda values: values.to(device))
