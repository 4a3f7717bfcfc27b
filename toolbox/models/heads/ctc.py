"""A character or a blank for each frame."""

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from toolbox.arguments import Spec
from toolbox.models.averaging import share_of_total
from toolbox.models.heads.ctc_decoding import beam_search, best_path
from toolbox.models.losses.ctc import text_costs
from toolbox.registry import HEADS, LOSSES
from toolbox.structures import Reading, TextTargets
from toolbox.structures.batch import sent_to

logger = logging.getLogger(__name__)

_BLANK_ODDS = 5  # at the start, against all the characters together
_WARNINGS = 5


class CTCOutput(NamedTuple):
    logits: Tensor  # [B, T, characters + 1], with the blank last
    frames: Tensor  # [B], on the host: how many of the T are the image's own


@HEADS.register_module()
class CTCHead(nn.Module):
    """Besides the loss it gives `too_long`, the share of texts that have too few frames and so teach nothing."""

    def __init__(
        self, classes: Sequence[str], in_channels: Sequence[int], dropout: float = 0.0, loss_ctc: Spec | None = None
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.dropout = nn.Dropout(dropout)
        # Apart, so that the blank keeps its weights when another run's characters are matched by name.
        self.characters, self.blank = nn.Linear(in_channels[-1], len(classes)), nn.Linear(in_channels[-1], 1)
        # Most frames are blank. A network that must learn that first reads nothing for hundreds of steps.
        nn.init.constant_(self.blank.bias, math.log(_BLANK_ODDS * len(classes)))
        self.loss_ctc = LOSSES.build(loss_ctc or {"type": "CTCLoss"})
        self._reported: set[str] = set()

    def forward(self, maps: Sequence[Tensor], frames: Tensor) -> CTCOutput:
        x = self.dropout(maps[-1].squeeze(2).transpose(1, 2))
        return CTCOutput(torch.cat([self.characters(x), self.blank(x)], 2), frames)

    def loss(self, out: CTCOutput, targets: TextTargets) -> dict[str, Tensor]:
        device = out.logits.device
        valid, fits = torch.tensor(targets.valid), torch.tensor(targets.least_frames) <= out.frames
        for row in (~fits).nonzero().flatten().tolist():
            self._report(row, targets, int(out.frames[row]))
        learned, too_long = sent_to(device, torch.stack([valid & fits, valid & ~fits]))
        costs = self.loss_ctc(out.logits.float().log_softmax(2), out.frames, targets)
        count = share_of_total(learned.sum() + too_long.sum())
        return {"loss_ctc": (costs * learned).sum() / count, "too_long": too_long.sum() / count}

    def decode(self, out: CTCOutput, beam_width: int = 1) -> list[Reading]:
        return read(out.logits.detach().float().log_softmax(2), out.frames, self.classes, beam_width)

    def _report(self, row: int, targets: TextTargets, frames: int) -> None:
        text = "".join(self.classes[index] for index in targets.characters[row, : targets.lengths[row]].tolist())
        if len(self._reported) < _WARNINGS and text not in self._reported:
            self._reported.add(text)
            logger.warning(
                "%r needs %d frames and its image gives %d, so it cannot be learned or read. The log's `too_long`"
                " is the share of such texts. Check the label, or raise RescaleToHeight's min_width or stretch.",
                *(text, targets.least_frames[row], frames),
            )


def read(log_probs: Tensor, frames: Tensor, classes: Sequence[str], beam_width: int) -> list[Reading]:
    """With a `beam_width` of 1, the best path. A wider beam never gives a less likely text."""
    readings = []
    for padded, count in zip(log_probs.cpu(), frames.tolist(), strict=True):
        own = padded[:count]
        texts = [best_path(own), *(beam_search(own, beam_width) if beam_width > 1 else ())]
        costs = text_costs(own.expand(len(texts), -1, -1), torch.full((len(texts),), count), TextTargets.pad(texts))
        cost, best = costs.min(0)
        text = "".join(classes[index] for index in texts[best])
        readings.append(Reading(text, min(float(cost.neg().exp().nan_to_num()), 1.0)))
    return readings
