"""A confusion matrix that can be read however many classes there are."""

from collections.abc import Sequence

import numpy as np

from toolbox.evaluation.confusion import Confusion
from toolbox.visualization.parts import Matrix, Share, Table, percent

MOST_CLASSES = 20
MOST_MIX_UPS = 7
AT_A_GLANCE = 8  # classes


def confusion_parts(confusion: Confusion, classes: Sequence[str]) -> list[Matrix | Table]:
    """The matrix, and for many classes a list of its fullest cells. A label beyond `classes` is the background."""
    if not len(confusion.counts):
        return []
    mix_ups = confusion.mix_ups(len(classes))
    shown, note = list(range(len(classes))), ""
    if len(classes) > MOST_CLASSES:
        # Both classes of the commonest mix-ups, then those of the fullest cells.
        wanted = [label for mix_up in mix_ups for label in mix_up[:2]]
        wanted += np.stack([confusion.actual, confusion.predicted], 1).ravel().tolist()
        shown = [label for label in dict.fromkeys(wanted) if label < len(classes)][:MOST_CLASSES]
        note = f"The {len(shown)} most confused of {len(classes):,} classes. "
    names = [classes[label] for label in shown] + ["other classes"] * (len(shown) < len(classes))
    groups = np.full(confusion.size, len(shown))
    groups[shown] = range(len(shown))
    if confusion.size > len(classes):
        groups[-1] = len(names)
        names.append("background")
    counts = confusion.matrix(groups)
    shades = counts / counts.sum(1, keepdims=True).clip(1)
    note += "Rows are labels and columns are predictions. A cell's shade is its share of its row."
    if confusion.size > len(classes):
        note += " Background takes every object and every box that is left without a partner."
    matrix = Matrix(names, len(shown), counts.tolist(), shades.tolist(), note)
    if len(classes) <= AT_A_GLANCE or not mix_ups:
        return [matrix]

    totals = np.bincount(confusion.actual, confusion.counts)
    rows = [
        [classes[actual], classes[predicted], count, Share(share := count / totals[actual], percent(share), "wrong")]
        for actual, predicted, count in mix_ups[:MOST_MIX_UPS]
    ]
    return [Table("Commonest mix-ups", ["label", "taken for", "times", "share of the label"], rows), matrix]
