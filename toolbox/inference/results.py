"""What a predictor returns for one image."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from toolbox.errors import InputError
from toolbox.evaluation.writing import FORMAT_VERSION
from toolbox.inference.sources import ImageSource, Origin
from toolbox.visualization.labelling import legible, with_caption

NOTEBOOK_PICTURE = (1280, 1280)  # at most


@dataclass(frozen=True, eq=False)
class Result:
    """A model's `answer` for one image. `str()` sums it up, and a notebook shows its picture.

    As it stands, it suits an answer of plain data and arrays. A task overrides `entries`, `__str__` and `draw`.
    """

    answer: Any
    classes: Sequence[str] = field(repr=False)
    origin: Origin = field(repr=False)

    @property
    def source(self) -> ImageSource:
        return self.origin.source

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.origin.size

    @property
    def frame(self) -> int | None:
        return self.origin.frame

    def entries(self) -> dict[str, Any]:
        """What a line of JSON says of the answer."""
        return {"answer": msgspec.to_builtins(self.answer, enc_hook=lambda value: value.tolist())}

    def __str__(self) -> str:
        return str(self.answer)

    def draw(self) -> np.ndarray:
        """An RGB picture."""
        return with_caption(legible(self.origin.picture()), str(self))

    def of_a_box(self) -> tuple[str, float, dict[str, Any]]:
        """As the second model after a detector: the box's caption, its score, and what its JSON gains."""
        return str(self), 1.0, self.entries()

    def to_dict(self) -> dict[str, Any]:
        """A line of `tbx predict --json`."""
        width, height = self.size
        record = dict(format_version=FORMAT_VERSION, image=self.origin.public_name, width=width, height=height)
        return record | self.entries() | ({} if self.frame is None else {"frame": self.frame})

    def to_rows(self) -> list[dict[str, Any]]:
        """For `pandas.DataFrame`, and for `tbx predict --csv`."""
        return [self._place() | {key: each for key, each in self.entries().items() if np.isscalar(each)}]

    def crops(self) -> list[tuple[str, np.ndarray]]:
        """The class and the picture of each object."""
        raise InputError("--crops is for detectors. Leave it out.")

    def write_map(self, file: Path) -> bool:
        """As GeoJSON or GeoPackage, by the suffix. False if the answer has no place on a map."""
        return False

    def _place(self) -> dict[str, Any]:
        return {"image": self.origin.public_name} | ({} if self.frame is None else {"frame": self.frame})

    def _repr_png_(self) -> bytes:
        picture, file = Image.fromarray(self.draw()), io.BytesIO()
        picture.thumbnail(NOTEBOOK_PICTURE)
        picture.save(file, "PNG")
        return file.getvalue()
