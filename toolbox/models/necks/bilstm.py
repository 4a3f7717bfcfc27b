"""Context along a line of text, in both directions."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from toolbox.arguments import require
from toolbox.registry import NECKS
from toolbox.structures.batch import sent_to


@NECKS.register_module()
class BiLSTM(nn.Module):
    """From the last map, [B, C, 1, T], to [B, 2 * hidden_size, 1, T]. Each row has `lengths` frames before its padding.

    `dropout` acts on the input of each layer.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_strides: Sequence[int],
        hidden_size: int = 256,
        num_layers: int = 1,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require(hidden_size > 0 and num_layers > 0, "hidden_size and num_layers are above 0")
        self.out_channels, self.strides = (2 * hidden_size,), (in_strides[-1],)
        sizes = [in_channels[-1], *[2 * hidden_size] * (num_layers - 1)]
        # Two plain LSTMs, because a packed sequence loses the fused kernel on a CPU.
        self.rightwards = nn.ModuleList(nn.LSTM(size, hidden_size) for size in sizes)
        self.leftwards = nn.ModuleList(nn.LSTM(size, hidden_size) for size in sizes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Sequence[Tensor], lengths: Tensor) -> tuple[Tensor]:
        x = maps[-1].squeeze(2).permute(2, 0, 1).contiguous()  # [T, B, C]
        steps = torch.arange(x.shape[0])[:, None]
        # Reverses each row's own frames and leaves its padding last, where it cannot reach them.
        mirror = sent_to(x.device, torch.where(steps < lengths, lengths - 1 - steps, steps))[..., None]

        def reverse(frames: Tensor) -> Tensor:
            return frames.gather(0, mirror.expand_as(frames))

        # Under bfloat16, cuDNN would be given float16, whose small gradients vanish when the loss is not scaled.
        kind = x.device.type
        unscaled = (
            kind != "meta" and torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16
        )
        with torch.autocast(kind, enabled=False) if unscaled else nullcontext():
            x = x.float() if unscaled else x
            for rightwards, leftwards in zip(self.rightwards, self.leftwards, strict=True):
                x = self.dropout(x)
                x = torch.cat([rightwards(x)[0], reverse(leftwards(reverse(x))[0])], 2)
        return (x.permute(1, 2, 0).unsqueeze(2),)
