"""Small models as MMDetection would have saved them, rebuilt from what `make agreement` recorded of the peer."""

import json
from pathlib import Path

import numpy as np
import torch

from toolbox.config.overrides import merged
from tools.agreement import cases, small


def recorded(family):
    return json.loads((Path(__file__).parent / f"recorded/{family}.json").read_text())


def numbers(family):
    return {key: np.array(values) for key, values in recorded(family)["numbers"].items()}


def weights(family):
    return {
        name: torch.from_numpy(cases.tensor(first[0] if first else name, shape, scale, offset))
        for name, (shape, scale, offset, *first) in recorded(family)["tensors"].items()
    }


def write(folder, family, changes=None, tensors=None, meta=None, **saving):
    """The config, with `changes` laid over it, and the checkpoint."""
    config, checkpoint = folder / f"{family}.py", folder / f"{family}.pth"
    config.write_text(small.text(merged(small.config(family), changes or {})))
    torch.save({"meta": meta or {}, "state_dict": tensors or weights(family)}, checkpoint, **saving)
    return config, checkpoint
