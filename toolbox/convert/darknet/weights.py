"""A .weights file: a header, then the float32 numbers of each convolution with no names or shapes."""

import logging
import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from toolbox.data.formats.parsing import file_errors
from toolbox.errors import InputError

logger = logging.getLogger(__name__)

# A convolution has the first four and the last, or one of the pairs after them. This is their order in the file.
FIELDS = ("bn.bias", "bn.weight", "bn.running_mean", "bn.running_var", "conv.bias", "conv.weight", "bias", "weight")


def read_weights(path: Path, convs: Sequence[str], wanted: Mapping[str, Tensor], cfg: Path) -> dict[str, Tensor]:
    """Values for the tensors of `wanted`, a state dict whose modules `convs` are stored in that order.

    A file that ends between two convolutions before the first predictor is a backbone's, and gives what it has.
    """
    groups = [[name for field in FIELDS if (name := f"{conv}.{field}") in wanted] for conv in convs]
    ends = list(accumulate(sum(wanted[name].numel() for name in group) for group in groups))
    data = _after_header(path)
    found, spare = divmod(len(data), 4)
    if spare or found not in [*ends[: convs.index("head.convs_pred.0")], ends[-1]]:
        cause = "It is cut short, or belongs" if found < ends[-1] else "It is too long: it may belong"
        raise InputError(
            f"{path}: {cfg.name} needs {ends[-1]} numbers after the header, and the file holds {found}"
            f"{f' and {spare} more bytes' if spare else ''}. {cause} to another .cfg, such as one with other classes."
        )
    held = ends.index(found) + 1
    if held < len(convs):
        logger.warning(
            "%s: %s needs %d numbers and the file holds %d, exactly the first %d of its %d convolutions."
            " It is taken as a backbone's weights, which can start training but cannot predict.",
            *(path, cfg.name, ends[-1], found, held, len(convs)),
        )

    numbers, start, weights = np.frombuffer(data, "<f4"), 0, {}
    for number, (conv, group) in enumerate(zip(convs[:held], groups, strict=False), 1):
        for name in group:
            values = numbers[start : (start := start + wanted[name].numel())].astype(np.float32)
            if not np.isfinite(values).all() or (name.endswith("running_var") and values.min() < 0):
                raise InputError(
                    f"{path}: convolution {number} has a NaN, an infinity or a negative variance."
                    f" The file is damaged, its training diverged, or it does not belong to {cfg.name}."
                )
            weights[name] = torch.from_numpy(values).view(wanted[name].shape)
        if (counter := f"{conv}.bn.num_batches_tracked") in wanted:
            weights[counter] = torch.tensor(0)
    return weights


def _after_header(path: Path) -> memoryview:
    with file_errors(path):
        data = memoryview(path.read_bytes())
    if len(data) >= 20:
        major, minor = struct.unpack_from("<2I", data)
        if max(major, minor) < 1000:
            return data[20 if major * 10 + minor >= 2 else 16 :]  # from version 0.2, the count of images has 8 bytes
    raise InputError(f"{path}: its {len(data)} bytes do not start with a Darknet header. Download the .weights again.")
