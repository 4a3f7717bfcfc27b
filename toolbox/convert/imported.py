"""What every importer returns."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Imported:
    config: dict[str, Any]  # whole, so that it also trains
    state_dict: dict[str, Tensor]
    classes: list[str]
    complete: bool = True  # False for a backbone's weights alone, which can start a run but cannot predict
