"""The syntax of a .cfg file, and the sections and options that we accept in one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toolbox.data.formats.parsing import read_text
from toolbox.errors import InputError, did_you_mean

LARGEST = 10**5  # far above any real width or size, and small enough that no shape overflows

OPTIONS = {
    "net": ("width", "height", "channels"),
    "convolutional": ("filters", "size", "stride", "pad", "groups", "batch_normalize", "activation"),
    "maxpool": ("size", "stride"),
    "upsample": ("stride",),
    "dropout": ("probability",),
    "shortcut": ("from", "activation"),
    "route": ("layers",),
    "yolo": ("classes", "anchors", "num", "mask", "scale_x_y", "nms_kind", "ignore_thresh", "iou_thresh", "iou_loss"),
}
# These describe how Darknet trained the model, and change nothing that it predicts.
UNUSED = {
    "net": (
        *("batch", "subdivisions", "momentum", "decay", "learning_rate", "burn_in", "max_batches", "policy"),
        *("steps", "scales", "angle", "saturation", "exposure", "hue"),
    ),
    "yolo": ("jitter", "random", "truth_thresh", "cls_normalizer", "iou_normalizer", "beta_nms"),
}


@dataclass
class Block:
    """A section such as [convolutional]. Reading an option that has no default requires it to be there."""

    kind: str
    path: Path
    line: int
    options: dict[str, tuple[str, int]] = field(default_factory=dict)  # the value, and its line

    def place(self, key: str = "") -> str:
        return f"{self.path}, line {self.options[key][1] if key in self.options else self.line}"

    def error(self, problem: str, key: str = "") -> InputError:
        return InputError(f"{self.place(key)}: {problem}")

    def text(self, key: str, default: object = None) -> str:
        if key not in self.options and default is None:
            raise self.error(f"[{self.kind}] has no {key!r}. Add it.")
        return self.options[key][0] if key in self.options else str(default)

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        if (value := self.text(key, default)) not in choices:
            raise self.error(f"{key}={value} is not supported in [{self.kind}], only {' or '.join(choices)}.", key)
        return value

    def numbers(self, key: str, default: float | None = None) -> list[float]:
        text = self.text(key, default)
        try:
            values = [float(item) for item in text.removesuffix(",").split(",")]
        except ValueError:
            values = [math.nan]
        if not all(abs(value) <= LARGEST for value in values):
            raise self.error(f"{key}={text}: expected numbers of at most {LARGEST}, with commas between them.", key)
        return values

    def integers(self, key: str) -> list[int]:
        if not all(value.is_integer() for value in self.numbers(key)):
            raise self.error(f"{key}={self.text(key)}: expected whole numbers.", key)
        return [int(value) for value in self.numbers(key)]

    def number(self, key: str, low: float, high: float, default: float) -> float:
        value, *others = self.numbers(key, default)
        if others or not low <= value <= high:
            raise self.error(f"{key}={self.text(key)}: expected one number from {low} to {high}.", key)
        return value

    def count(self, key: str, default: int | None = None) -> int:
        value, *others = self.numbers(key, default)
        if others or value < 1 or not value.is_integer():
            raise self.error(f"{key}={self.text(key)}: expected one whole number above 0.", key)
        return int(value)


def read_cfg(path: Path) -> tuple[Block, list[Block]]:
    """The [net] section, and the layers after it."""
    blocks: list[Block] = []
    for number, raw in enumerate(read_text(path).splitlines(), 1):
        line, place = "".join(raw.partition("#")[0].split()), f"{path}, line {number}"
        if not line or line.startswith(";"):
            continue
        if line.startswith("[") and line.endswith("]"):
            kind = line[1:-1]
            if kind not in OPTIONS:
                known = ", ".join(f"[{name}]" for name in OPTIONS if name != "net")
                raise InputError(f"{place}: the layer {line} is not supported. These are: {known}.")
            if (kind == "net") == bool(blocks):
                raise InputError(f"{place}: a .cfg has one [net] section, which comes first.")
            blocks.append(Block(kind, path, number))
            continue
        key, equals, value = line.partition("=")
        if not (equals and blocks):
            raise InputError(f"{place}: expected a [section], or option=value inside one, not {raw.strip()[:40]!r}.")
        block = blocks[-1]
        if key not in (accepted := OPTIONS[block.kind] + UNUSED.get(block.kind, ())):
            hint = did_you_mean(key, accepted, 0.8) or " If it only affects training, remove the line."
            raise InputError(f"{place}: the option {key!r} of [{block.kind}] is not supported.{hint}")
        if key in block.options:
            raise InputError(f"{place}: {key!r} is already set on line {block.options[key][1]}. Remove one of them.")
        block.options[key] = value, number
    if not any(block.kind == "yolo" for block in blocks):
        raise InputError(f"{path}: it has no [yolo] layer. Name the .cfg of a detector, also for a backbone's weights.")
    return blocks[0], blocks[1:]
