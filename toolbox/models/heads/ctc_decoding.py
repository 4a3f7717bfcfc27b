"""From one image's frames, [T, C] log-probabilities with the blank last, to the characters that they spell."""

import heapq
import math
from collections import defaultdict
from itertools import groupby

from torch import Tensor

Text = tuple[int, ...]


def best_path(log_probs: Tensor) -> Text:
    """The likeliest symbol of each frame, with repeats merged and then blanks removed."""
    blank = log_probs.shape[1] - 1
    return tuple(symbol for symbol, _ in groupby(log_probs.argmax(1).tolist()) if symbol != blank)


def beam_search(log_probs: Tensor, width: int) -> list[Text]:
    """Up to `width` likely texts, best first. Each frame extends the kept ones by its `width` likeliest characters."""
    probs = log_probs.double().exp()
    likeliest = probs[:, :-1].topk(min(width, probs.shape[1] - 1)).indices.tolist()
    # For each text, the probability of its alignments that end in a blank, and of those that end in its last character.
    beam: dict[Text, list[float]] = {(): [1.0, 0.0]}
    for frame, candidates in zip(probs.numpy(), likeliest, strict=True):
        grown: dict[Text, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for text, (closed, running) in beam.items():
            grown[text][0] += (closed + running) * frame[-1]
            if text:
                grown[text][1] += running * frame[text[-1]]
            for character in candidates:
                reach = closed if text and character == text[-1] else closed + running
                grown[(*text, character)][1] += reach * frame[character]
        kept = heapq.nlargest(width, grown.items(), key=lambda item: sum(item[1]))
        best = sum(kept[0][1])  # dividing by it keeps a long line from underflowing
        if not best > 0 or math.isinf(best):  # the network gave no numbers
            break
        beam = {text: [end / best for end in ends] for text, ends in kept if sum(ends) > 0}
    return list(beam)
