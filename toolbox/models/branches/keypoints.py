"""A heat map on the box for each keypoint."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.models.branches.base import FieldBranch, Looks, cell_shares, shares_in
from toolbox.models.coders.edges import places_in
from toolbox.registry import FIELD_BRANCHES

SPREAD, REACH = 0.8, 2.5  # cells: of a label, and of the surroundings of a peak
SHARPNESS = 16


@FIELD_BRANCHES.register_module()
class KeypointBranch(FieldBranch):
    """For each point, a softmax over the cells of the box and one more choice: that the point is not there.

    The point is the mean of the cells around the peak, and its score is their share of the whole.
    """

    margin = 0.125

    def __init__(self, about: Mapping[str, Any], loss_weight: float = 0.25, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        count, self.loss_weight = len(about.get("names", "1")), loss_weight
        self.conv_heat, self.fc_absent = nn.Conv2d(self.channels, count, 1), nn.Linear(self.channels, count)

    def teaches(self, labelled: Tensor) -> Tensor:
        """Where no point is labelled, nobody looked."""
        return (labelled[..., 2] > 0).any(2)

    def logits(self, looks: Looks) -> Tensor:
        """[P, K, S * S + 1]"""
        absent = self.fc_absent(looks.features.mean((2, 3))).unsqueeze(2)
        return torch.cat([self.conv_heat(looks.features).flatten(2), absent], 2).float()

    def loss(self, looks: Looks, labelled: Tensor, boxes: Tensor) -> Tensor:
        shares = shares_in(looks.windows, labelled[..., :2])
        there = ((labelled[..., 2] > 0) & (shares.abs().amax(2) < 0.5)).unsqueeze(2)
        wanted = torch.cat([self._nearness(shares, SPREAD).softmax(2) * there, ~there], 2)
        divergence = torch.xlogy(wanted, wanted) - wanted * self.logits(looks).log_softmax(2)
        return self.loss_weight * divergence.sum(2).mean(1)

    def decode(self, looks: Looks) -> Tensor:
        logits, cells = self.logits(looks), cell_shares(2 * self.side, looks.windows)
        heat = logits[..., :-1]
        # Unlike an argmax, this does not jump when rounding decides between two cells.
        nearness = self._nearness((SHARPNESS * heat).softmax(2) @ cells, REACH)
        places = places_in(looks.windows.unsqueeze(1), (heat + nearness).softmax(2) @ cells)
        scores = (logits.softmax(2)[..., :-1] * (-nearness.square()).exp()).sum(2, keepdim=True)
        return torch.cat([places, scores], 2)

    def _nearness(self, shares: Tensor, spread: float) -> Tensor:
        """[P, K, S * S]: the logarithm of a bell around each point."""
        steps = (cell_shares(2 * self.side, shares) - shares.unsqueeze(2)) * (2 * self.side / spread)
        return -steps.square().sum(3) / 2
