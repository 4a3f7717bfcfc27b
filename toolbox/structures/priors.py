"""The places from which a dense head predicts."""

from dataclasses import dataclass

from toolbox.deferred import Tensor


@dataclass(frozen=True)
class Priors:
    """Flat over all levels, in the order level, row, column, angle, ratio, scale.

    Every prior is both a box and a point, so any assigner works with any head.
    """

    boxes: Tensor  # [N, D]
    points: Tensor  # [N, 3]: x, y and the level's stride
    levels: Tensor  # [N]
    counts: tuple[int, ...]  # priors on each level

    @property
    def centres(self) -> Tensor:
        return self.points[:, :2]

    @property
    def strides(self) -> Tensor:
        return self.points[:, 2]

    def __len__(self) -> int:
        return sum(self.counts)
