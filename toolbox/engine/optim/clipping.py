"""`optim_wrapper.clip_grad`."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from toolbox.arguments import require


class Clipping:
    """Limits the norm of all gradients together ("norm"), the norm of each ("tensor_norm"), or each "value"."""

    def __init__(
        self,
        type: Literal["norm", "tensor_norm", "value"] = "norm",
        max_norm: float | None = None,
        clip_value: float | None = None,
        norm_type: float = 2,
    ) -> None:
        limit, other = (clip_value, max_norm) if type == "value" else (max_norm, clip_value)
        needs = "clip_value and no max_norm" if type == "value" else "max_norm and no clip_value"
        require(limit is not None and limit > 0 and other is None, f"type {type!r} takes a positive {needs}")
        self.type, self.limit, self.norm_type = type, float(limit or 0), norm_type

    def __call__(self, gradients: Sequence[Tensor], norms: Tensor) -> None:
        """Clip in place, given each gradient's norm."""
        if self.type == "value":
            torch._foreach_clamp_min_(list(gradients), -self.limit)
            torch._foreach_clamp_max_(list(gradients), self.limit)
        elif self.type == "norm":
            total = torch.linalg.vector_norm(norms, self.norm_type)
            torch._foreach_mul_(list(gradients), (self.limit / (total + 1e-6)).clamp(max=1))
        else:
            torch._foreach_mul_(list(gradients), (self.limit / (norms + 1e-6)).clamp(max=1).unbind())
