"""The texts of a batch, and what a recogniser reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from toolbox.deferred import Tensor, torch


@dataclass(frozen=True)
class TextTargets:
    """Each image's text as indices into the character set. The sizes stay on the host, where LSTM and CTC take them."""

    characters: Tensor  # [B, L], padded with 0; L >= 1
    lengths: tuple[int, ...]
    least_frames: tuple[int, ...]  # CTC needs one for each character, and one between equal neighbours
    valid: tuple[bool, ...]  # whether there is a text to learn from: it is given, and the set has its characters

    @staticmethod
    def pad(texts: Sequence[Sequence[int] | None]) -> "TextTargets":
        """None stands for an image with no text to learn from, which is not the same as an empty text."""
        lengths = tuple(len(text or ()) for text in texts)
        longest = max((1, *lengths))
        rows = [[*(text or ()), *[0] * (longest - length)] for text, length in zip(texts, lengths, strict=True)]
        repeats = (sum(left == right for left, right in pairwise(text or ())) for text in texts)
        least_frames = tuple(map(sum, zip(lengths, repeats, strict=True)))
        return TextTargets(torch.tensor(rows), lengths, least_frames, tuple(text is not None for text in texts))

    def map(self, function: Callable[[Tensor], Tensor]) -> "TextTargets":
        return replace(self, characters=function(self.characters))


@dataclass(frozen=True)
class Reading:
    """`score` is the probability that the model gives the text, from 0 to 1."""

    text: str
    score: float
