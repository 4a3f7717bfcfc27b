"""What every importer returns."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from toolbox import storage
from toolbox.data.formats.parsing import read_text
from toolbox.engine.checkpoint import FORMAT_VERSION, Checkpoint
from toolbox.errors import InputError, first_few
from toolbox.version import __version__


@dataclass(frozen=True)
class Imported:
    config: dict[str, Any]  # whole, so that it also trains
    state_dict: dict[str, Tensor]
    classes: list[str]
    complete: bool = True  # False for a backbone's weights alone, which can start a run but cannot predict
    category_ids: list[int] | None = None  # where the model knows its dataset's own numbers

    def checkpoint(self, to_hand_on: bool = False) -> Checkpoint:
        return {
            "format_version": FORMAT_VERSION,
            "state_dict": self.state_dict,
            "config": storage.without_local_paths(self.config)[0] if to_hand_on else self.config,
            "facts": {"classes": self.classes} | ({"category_ids": self.category_ids} if self.category_ids else {}),
            "meta": {"iter": 0, "seed": 0, "toolbox_version": __version__},
        }


def read_names(path: Path, count: int, config: Path) -> list[str]:
    names = [name for line in read_text(path).splitlines() if (name := line.strip())]
    if len(names) != count:
        raise InputError(f"{path}: it has {len(names)} names, and {config.name} has {count} classes. Give one a line.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{path}: more than one class is called {first_few(map(repr, repeated))}. Rename them.")
    return names
