"""What an object has beside its box and its class: a keypoint, a track id, a plugin's attribute."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import cv2
import numpy as np

from toolbox.deferred import Device, Tensor, torch
from toolbox.errors import InputError
from toolbox.registry import FIELDS

Colour = tuple[int, ...]


class Field:
    """A value for each of N objects, which geometry leaves alone. NaN stands for a value that is not labelled.

    Register a subclass in `FIELDS` under the name that the field has in label files, heads and results.
    """

    shape: ClassVar[tuple[int, ...]] = ()
    """Of one object's value. A label file may also give it as a flat list."""

    on_request: ClassVar[bool] = False
    """Whether each format has its own way to store it, and reads it only for those who need it."""

    def __init__(self, values: Tensor) -> None:
        self.values = values  # [N, ...]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Self:
        return self.like(self.values[index])

    def like(self, values: Any) -> Self:
        """Other values, with whatever else this field knows."""
        other = copy.copy(self)
        other.values = values
        return other

    def to(self, device: Device) -> Self:
        return self.like(self.values.to(device))

    @classmethod
    def cat(cls, parts: Sequence[Self]) -> Self:
        return parts[0].like(torch.cat([part.values for part in parts]))

    @property
    def labelled(self) -> np.ndarray:
        """[N] bool."""
        return (~self.values.isnan()).unsqueeze(-1).flatten(1).any(1).cpu().numpy()

    def about(self) -> dict[str, Any]:
        """Plain data that a model is told of the labels, and that its checkpoint keeps."""
        return {}

    def arranged(self, about: Mapping[str, Any]) -> Self:
        """These labels in the form of others, which a model has learnt from. Raises `ValueError`."""
        return self

    def transformed(self, matrix: Tensor, size: tuple[int, int]) -> Self:
        """After an affine 3 x 3 `matrix` has moved the objects into an image of `size` (width, height)."""
        return self

    def merged(self, views: Sequence[np.ndarray]) -> Self:
        """A value for each object, from the rows that show it in different tiles. The best of those is first."""
        return self[torch.tensor([own[0] for own in views], dtype=torch.long)]

    def target(self, boxes: Tensor) -> Tensor:
        """[N, ...] in float32: what a loss gets for the objects with these `boxes`."""
        return self.values.float()

    @classmethod
    def from_output(cls, values: Tensor, boxes: Tensor, about: Mapping[str, Any]) -> Self:
        """From what a network says of these `boxes`."""
        return cls(values)

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> Self:
        """From each object's numbers, or None where it has none. Raises `ValueError`."""
        given = [index for index, value in enumerate(values) if value is not None]
        table = np.full((len(values), *cls.shape), np.nan)
        table[given] = np.array([values[index] for index in given], float).reshape(len(given), *cls.shape)
        return cls(torch.from_numpy(table))

    def to_json(self) -> list[Any]:
        values = self.values.detach().cpu().numpy()
        if values.dtype.kind != "f":
            return values.tolist()
        finite = np.isfinite(values)
        numbers = np.where(finite, values, 0).astype(float).round(6)
        whole = (numbers % 1 == 0).all() and (np.abs(numbers) < 2**53).all()
        return np.where(
            finite, (numbers.astype(np.int64) if whole else numbers).astype(object), np.array(None)
        ).tolist()

    def columns(self, name: str, coco: bool) -> dict[str, list[Any]]:
        """By key, what each object's row gains in our JSON or in COCO's."""
        return {name: self.to_json()}

    def same(self, other: Self) -> Tensor:
        """[N]: whether an exported model's values are these, but for rounding."""
        close = torch.isclose(self.values.double(), other.values.double(), 1e-3, 1e-2, equal_nan=True)
        return close.unsqueeze(-1).flatten(1).all(1)

    def draw(self, picture: np.ndarray, colours: Sequence[Colour]) -> None:
        """Draw on an RGB picture, in place, with a colour for each object."""

    def marks(self) -> list[list[np.ndarray]]:
        """For each object, the polygons [K, 2] that show it in the report."""
        return [[] for _ in range(len(self))]

    def scores(self, truth: Self) -> dict[str, float | None]:
        """Figures for the found objects, whose labels are `truth`. Here, the mean absolute `error`."""
        return {"error": _mean((self.values.double() - truth.values).abs())}


class Points(Field):
    """A point for each object, in pixels, or K of them with `shape = (K, 2)`. A third column stays as it is."""

    shape: ClassVar[tuple[int, ...]] = (2,)

    def transformed(self, matrix: Tensor, size: tuple[int, int]) -> Self:
        moved = self.values[..., :2].double() @ matrix[:2, :2].T + matrix[:2, 2]
        return self.like(torch.cat([moved.to(self.values.dtype), self.values[..., 2:]], -1))

    def draw(self, picture: np.ndarray, colours: Sequence[Colour]) -> None:
        radius = round(2 + max(picture.shape[:2]) / 400)
        for points, colour in zip(self.values[..., :2].detach().cpu().numpy(), colours, strict=True):
            points = points.reshape(-1, 2)
            for x, y in points[((points >= 0) & (points <= picture.shape[1::-1])).all(1)].astype(int).tolist():
                cv2.circle(picture, (x, y), radius + 1, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)
                cv2.circle(picture, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)

    def scores(self, truth: Self) -> dict[str, float | None]:
        """The mean `distance` in pixels."""
        return {"distance": _mean((self.values[..., :2].double() - truth.values[..., :2]).norm(dim=-1))}


class Fields(dict[str, Any]):
    """The fields of the same objects, by name. A tensor becomes the `Field` registered under its name, if one is."""

    def __init__(self, fields: Mapping[str, Field | Tensor] | None = None) -> None:
        for name, value in (fields or {}).items():
            kind = None if isinstance(value, Field) else FIELDS.get(name)
            self[name] = kind(value) if kind else value

    @staticmethod
    def from_outputs(
        outputs: Mapping[str, Tensor], boxes: Tensor, about: Mapping[str, Mapping[str, Any]] | None = None
    ) -> "Fields":
        """From what a network says of these `boxes`."""
        kinds, about = {name: FIELDS.get(name) for name in outputs}, about or {}
        return Fields(
            {n: kinds[n].from_output(v, boxes, about.get(n, {})) if kinds[n] else v for n, v in outputs.items()}
        )

    def take(self, index: Any) -> "Fields":
        return self._each(lambda field: field[index])

    def to(self, device: Device) -> "Fields":
        return self._each(lambda field: field.to(device))

    def transformed(self, matrix: Tensor | np.ndarray, size: tuple[int, int]) -> "Fields":
        return self._each(lambda field: field.transformed(torch.as_tensor(matrix, dtype=torch.float64), size))

    def merged(self, views: Sequence[np.ndarray]) -> "Fields":
        return self._each(lambda field: field.merged(views))

    def without(self, names: Iterable[str]) -> "Fields":
        return Fields({name: self[name] for name in self if name not in set(names)})

    @staticmethod
    def cat(parts: Sequence["Fields"]) -> "Fields":
        """Those that every part has."""
        names = [name for name in parts[0] if all(name in part for part in parts)]
        return Fields({name: _cat([part[name] for part in parts]) for name in names})

    def filled(self, names: Iterable[str], count: int) -> "Fields":
        """With those of the registered `names` that these `count` objects lack, as not labelled."""
        return Fields({name: FIELDS.get(name).from_json([None] * count) for name in names if name not in self} | self)

    def typed(self) -> dict[str, Field]:
        """With each plain tensor as a `Field`."""
        return {name: value if isinstance(value, Field) else Field(value) for name, value in self.items()}

    @staticmethod
    def from_json(columns: Mapping[str, Sequence[Any]], source: object) -> "Fields":
        """From each object's value or None, by registered name. A field that no object has is left out."""
        fields = Fields()
        for name, values in columns.items():
            try:
                if any(value is not None for value in values):
                    fields[name] = FIELDS.get(name).from_json(values)
            except (ValueError, TypeError, OverflowError) as error:
                if FIELDS.get(name).on_request:
                    raise InputError(f"{source}: the objects' {name!r}: {error}. Mend the labels.") from error
                raise InputError(
                    f"{source}: the objects' {name!r} must be numbers of the shape {list(FIELDS.get(name).shape)}."
                    " Mend the labels, or the `shape` of the field's class."
                ) from error
        return fields

    def to_json(self, count: int, coco: bool = False) -> list[dict[str, Any]]:
        """A dict for each of the `count` objects."""
        columns = {key: own for name, field in self.typed().items() for key, own in field.columns(name, coco).items()}
        return [{name: column[index] for name, column in columns.items()} for index in range(count)]

    def _each(self, function: Callable[[Any], Any]) -> "Fields":
        return Fields({n: function(v) if isinstance(v, Field) else function(Field(v)).values for n, v in self.items()})


class LabelledFields(dict[str, Tensor]):
    """The padded values that a loss learns from."""

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(
            f"The model learns each object's {name!r}, which the training labels do not have."
            " Add it to them, and see that `tbx list fields` shows it."
        )


def field_names(on_request: bool) -> list[str]:
    return [name for name in FIELDS.names() if FIELDS.get(name).on_request == on_request]


def _cat(parts: Sequence[Any]) -> Field | Tensor:
    return parts[0].cat(parts) if isinstance(parts[0], Field) else torch.cat(list(parts))


def _mean(errors: Tensor) -> float | None:
    labelled = errors[~errors.isnan()]
    return float(labelled.mean()) if len(labelled) else None
