"""Max pooling with any window."""

import math

from torch import Tensor, nn
from torch.nn import functional as F


class SameMaxPool(nn.Module):
    """Keeps the size of the map, apart from its stride. An even window overhangs to the right and below."""

    def __init__(self, kernel_size: int, stride: int) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride

    def forward(self, x: Tensor) -> Tensor:
        size, before = self.kernel_size, (self.kernel_size - 1) // 2
        if size % 2 or size == self.stride == 2:  # the usual cases need no padded copy
            return F.max_pool2d(x, size, self.stride, before, ceil_mode=size == 2)
        return F.max_pool2d(F.pad(x, (before, before + 1) * 2, value=-math.inf), size, self.stride)
