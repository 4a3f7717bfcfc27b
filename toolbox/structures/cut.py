"""How much of a detector's list is kept."""

from typing import NamedTuple

USUAL_CAP = 100


class Cut(NamedTuple):
    """What a prediction asks for, in place of the list that is scored."""

    score_thr: float
    capped: bool


def keeps_cap(max_per_img: int, is_imported: bool) -> bool:
    """Whether the cap holds in prediction too: in an imported model, or where it asks for few."""
    return is_imported or max_per_img < USUAL_CAP
