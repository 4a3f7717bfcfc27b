"""What an object's keypoints are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

_LIMBS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_NAMES = ("nose", *(f"{side}_{limb}" for limb in _LIMBS for side in ("left", "right")))  # Lin et al., 2014
COCO_SIGMAS = (0.026, *(s for s in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in range(2)))
USUAL_SIGMA = 0.05
_OPPOSITE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def coco_places(names: Sequence[str]) -> list[int] | None:
    """Where each name stands among COCO's, if these are its 17 in any order."""
    plain = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in names]
    return list(map(COCO_NAMES.index, plain)) if sorted(plain) == sorted(COCO_NAMES) else None


@dataclass(frozen=True)
class Skeleton:
    """Positions count from 0. Points that the labels do not name are called by theirs."""

    names: Sequence[str] = ()
    edges: Sequence[Sequence[int]] = ()
    flip_idx: Sequence[int] = ()  # as the labels state it: the point that each becomes in a mirror
    sigmas: Sequence[float] = ()  # as the labels state them

    def __post_init__(self) -> None:
        count, flip = len(self.names), self.flip_idx
        if len(set(self.names)) < count:
            raise ValueError("two keypoints have one name")
        if flip and (sorted(flip) != list(range(count)) or any(flip[flip[at]] != at for at in flip)):
            raise ValueError(f"flip_idx must pair the numbers 0 to {count - 1} with each other or with themselves")
        if self.sigmas and (len(self.sigmas) != count or not all(0 < sigma < 1e3 for sigma in self.sigmas)):
            raise ValueError(f"the sigmas must be {count} numbers above 0")

    @classmethod
    def numbered(cls, count: int) -> Self:
        return cls(tuple(map(str, range(count))))

    @classmethod
    def of_all(cls, skeletons: Iterable[Self]) -> Self:
        """One that has the points of each, by name. What only some of them state is lost."""
        distinct = list({tuple(each.names): each for each in reversed(list(skeletons))}.values())[::-1]
        names = tuple(dict.fromkeys(name for each in distinct for name in each.names))
        if whole := [each for each in distinct if tuple(each.names) == names]:
            return whole[0]
        edges = (tuple(names.index(each.names[at]) for at in edge) for each in distinct for edge in each.edges)
        return cls(names, tuple(dict.fromkeys(edges)))

    @property
    def is_numbered(self) -> bool:
        return all(name.isdecimal() for name in self.names)

    def with_edges(self, edges: Iterable[Sequence[int]]) -> Self:
        """Edges are only drawn, so one that leads nowhere is left out."""
        count = len(self.names)
        return replace(self, edges=tuple(tuple(e) for e in edges if len(e) == 2 and 0 <= min(e) <= max(e) < count))

    def mirror(self) -> list[int] | None:
        """The point that each becomes in a mirror, if that is stated or every name with a side has its opposite."""
        if self.flip_idx:
            return list(self.flip_idx)
        words = [tuple(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", name))) for name in self.names]
        opposites = [tuple(_OPPOSITE.get(word, word) for word in own) for own in words]
        if opposites == words or set(opposites) != set(words) or len(set(words)) < len(words):
            return None
        return [words.index(own) for own in opposites]

    def tolerances(self) -> list[float]:
        """The sigmas of OKS: those stated, or else COCO's for 17 points and `USUAL_SIGMA` for any other number."""
        count, places = len(self.names), coco_places(self.names)
        if places and not self.sigmas:
            return [COCO_SIGMAS[at] for at in places]
        return list(self.sigmas or (COCO_SIGMAS if count == len(COCO_SIGMAS) else [USUAL_SIGMA] * count))
