"""The cheapest way to pair queries with objects."""

import numpy as np
import torch
from torch import Tensor

UNAFFORDABLE = 1e9


@torch.library.custom_op("toolbox::cheapest_pairs", mutates_args=())
def cheapest_pairs(costs: Tensor, valid: Tensor) -> Tensor:
    """From `costs` [B, S, Q, G] and `valid` [B, G], each query's object [B, S, Q], or -1.

    Each of the S sets of queries is matched on its own. SciPy does that on the host, so an accelerator waits, once.
    """
    from scipy.optimize import linear_sum_assignment

    tables = costs.float().nan_to_num(UNAFFORDABLE, UNAFFORDABLE, -UNAFFORDABLE).cpu().numpy()
    matched = np.full(tables.shape[:3], -1)
    for image, present in enumerate(valid.cpu().numpy()):
        objects = np.flatnonzero(present)
        for stage, table in enumerate(tables[image]):
            queries, columns = linear_sum_assignment(table[:, objects])
            matched[image, stage, queries] = objects[columns]
    return torch.from_numpy(matched).to(costs.device)


@cheapest_pairs.register_fake
def _(costs: Tensor, valid: Tensor) -> Tensor:
    return costs.new_empty(costs.shape[:3], dtype=torch.long)
