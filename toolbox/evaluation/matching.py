"""The steps of scoring that are told as loops, done on whole arrays. Arguments are the columns of `Pairs`."""

import numpy as np

MISS, HIT, IGNORED = 0, 1, 2
"""What becomes of a detection."""

AT_ONCE = 2**20  # pairs of boxes
CROWD = 4  # targets in a group


def touching(
    boxes: np.ndarray, targets: np.ndarray, groups: np.ndarray, target_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the pairs of horizontal boxes that share a group and some area, sorted by box and then by target."""
    lefts = _keys(target_groups, targets[:, 0])
    by_left = np.argsort(lefts)
    reach = np.maximum.accumulate(_keys(target_groups, targets[:, 2])[by_left])
    sizes = np.bincount(target_groups, minlength=groups.max(initial=0) + 1)
    rows = np.flatnonzero(sizes[groups])
    firsts, counts = (sizes.cumsum() - sizes)[groups[rows]], sizes[groups[rows]]
    # In a crowd, from the first target that reaches a box to the last that starts before its end.
    crowded = rows[many := counts > CROWD]
    firsts[many] = reach.searchsorted(_keys(groups[crowded], boxes[crowded, 0]), "right")
    counts[many] = (lefts[by_left].searchsorted(_keys(groups[crowded], boxes[crowded, 2])) - firsts[many]).clip(0)
    parts = []
    for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(counts.cumsum() // AT_ONCE)) + 1):
        own = counts[part]
        i = rows[part].repeat(own)
        j = by_left[(firsts[part] - own.cumsum() + own).repeat(own) + np.arange(len(i))]
        a, b = boxes.take(i, 0).T, targets.take(j, 0).T
        meet = (a[0] < b[2]) & (b[0] < a[2]) & (a[1] < b[3]) & (b[1] < a[3])
        parts.append(np.sort((i * len(targets) + j)[meet]))
    return np.divmod(np.concatenate(parts), max(len(targets), 1))


def _keys(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Complex numbers, which NumPy orders by the real part and then by the other."""
    return np.column_stack([groups, np.nan_to_num(values)]).astype(float).view(complex)[:, 0]


def stable_order(values: np.ndarray) -> np.ndarray:
    """Of numbers that are not negative. NumPy has a radix sort for narrow ones."""
    return np.argsort(values.astype(np.min_scalar_type(values.max(initial=0))), kind="stable")


def rank_within_groups(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each detection, how many earlier ones have its image and label. They are sorted by label."""
    order, places = stable_order(images), np.arange(len(images))
    starts = (np.diff(images[order], prepend=-1) != 0) | (np.diff(labels[order], prepend=-1) != 0)
    ranks = np.empty_like(places)
    ranks[order] = places - np.maximum.accumulate(places * starts)
    return ranks


def take_in_turn(order: np.ndarray, detections: np.ndarray, objects: np.ndarray, reusable: np.ndarray) -> np.ndarray:
    """Of the pairs in `order`, which keeps a detection's together: each detection's first whose object is free.

    All ask at once, and an object turns away those that come after its earliest (Gale and Shapley, 1962).
    """
    askers, wanted = detections[order], objects[order]
    while True:
        asking = np.flatnonzero(np.diff(askers, prepend=-1))
        earliest = np.full(len(reusable), len(order))
        np.minimum.at(earliest, wanted[asking], asking)
        hopeful = (np.arange(len(order)) <= earliest[wanted]) | reusable[wanted]
        if hopeful[asking].all():
            return order[asking]
        left = np.flatnonzero(hopeful)
        order, askers, wanted = order[left], askers[left], wanted[left]


def precision_at_hits(outcomes: np.ndarray) -> np.ndarray:
    """[H]: for each hit among `outcomes`, the best precision at its recall or any higher one."""
    return best_precision(np.flatnonzero(outcomes[outcomes != IGNORED] == HIT) + 1)


def best_precision(counted: np.ndarray) -> np.ndarray:
    """The same, from how many detections count up to and with each hit."""
    return np.maximum.accumulate((np.arange(1, len(counted) + 1) / counted)[::-1])[::-1]
