"""What a detector gets wrong, and what to fix next."""

from collections.abc import Iterator, Sequence

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.evaluation.average_precision import AREA_RANGES, RECALL_THRESHOLDS
from toolbox.evaluation.diagnosis import MISTAKES, SCORE_THRESHOLDS, Diagnosis, Verdict, diagnose
from toolbox.structures import Detections
from toolbox.tasks.detection.previews import compare, draw_comparison
from toolbox.visualization.charts import Chart, unit_chart, unit_points
from toolbox.visualization.findings import FEW, evenly_spread, weakest_class
from toolbox.visualization.matrices import confusion_parts
from toolbox.visualization.parts import (
    Finding,
    Review,
    Section,
    Share,
    Sketch,
    Table,
    counted,
    percent,
    quoted,
    weakest_rows,
)

MOST_CURVES = 6
MEANINGS = {
    Verdict.CLASS: "On an object, under another name",
    Verdict.LOCATION: "The right class, but an IoU under 0.5",
    Verdict.DUPLICATE: "A second box on one object",
    Verdict.BACKGROUND: "A box on nothing that is labelled",
    Verdict.MISSED: "An object with no box near it",
}
ADVICE = {
    Verdict.CLASS: (
        "Wrong classes",
        "Check that the confused classes are labelled consistently. Add examples of them, or merge them.",
    ),
    Verdict.LOCATION: (
        "Badly placed boxes",
        "See in the worst images whether the labels are loose, or leave out objects that touch others."
        " If they are right, train longer or on larger images.",
    ),
    Verdict.DUPLICATE: ("Duplicate boxes", "Lower `model.test_cfg.nms.iou_threshold`. That needs no new training."),
    Verdict.BACKGROUND: (
        "Boxes on the background",
        "See in the worst images whether these are real objects that have no label, and label them."
        " If they are not, train with more images of such backgrounds.",
    ),
    Verdict.MISSED: (
        "Missed objects",
        "See in the worst images what they have in common, and train with more like them."
        " A lower threshold finds more, at the cost of false boxes.",
    ),
}


def review(truth: Annotations, predictions: Sequence[Detections], samples: int, score_thr: float) -> Review:
    diagnosis = diagnose(truth, predictions, score_thr)
    by_class = diagnosis.mistakes(diagnosis.detections.labels.numpy(), truth.labels, len(truth.classes))
    by_image = diagnosis.mistakes(diagnosis.images, truth.owners, len(truth))
    worst = [i for i in np.argsort(-by_image.sum(1), kind="stable")[:samples].tolist() if by_image[i].any()]

    setting = f"at score {diagnosis.threshold:.2f} and IoU 0.5"
    kinds = [_kinds(by_class.sum(0))] if by_class.any() else []
    sections = [
        Section("Mistakes", setting, [*kinds, *confusion_parts(diagnosis.confusion, truth.classes)]),
        Section("Precision and recall", "at IoU 0.5", _curves(truth, diagnosis)),
        Section("Classes", "weakest first", [_classes(truth, diagnosis, by_class)]),
        Section(
            "Worst images",
            f"most mistakes first, {setting}",
            [compare(truth, diagnosis, i, by_image[i].tolist()) for i in worst],
        ),
    ]
    if truth.fields and predictions and predictions[0].fields:
        filled = np.flatnonzero(truth.counts).tolist()
        usual = [filled[i] for i in evenly_spread(len(filled), -(-samples // 2))]
        examples = [compare(truth, diagnosis, i, by_image[i].tolist()) for i in usual]
        sections.append(Section("Examples", f"with each object's {' and '.join(predictions[0].fields)}", examples))
    previews = (
        draw_comparison(truth, i, predictions[i].with_one_label(), score_thr)
        for i in evenly_spread(len(truth), samples)
    )
    return Review(_findings(truth, diagnosis, by_class), sections, previews)


def _kinds(counts: np.ndarray) -> Table:
    rows = []
    for kind, count in zip(MISTAKES, counts.tolist(), strict=True):
        name, share = kind.name.lower(), count / counts.sum()
        rows.append([(name, MEANINGS[kind]), count, Share(share, percent(share), name)])
    return Table("By kind", ["kind", "count", "share"], rows)


def _curves(truth: Annotations, diagnosis: Diagnosis) -> list[Chart]:
    sweep, best = diagnosis.overall, diagnosis.overall.best
    if best is None:
        return []
    present = [label for label in weakest_rows(diagnosis.precision.mean(1))[0] if diagnosis.by_class[label].objects]
    precision = [(truth.classes[c], diagnosis.precision[c], diagnosis.precision[c].mean()) for c in present]
    title = "Precision by recall" + (f", the {MOST_CURVES} weakest classes" if len(present) > MOST_CURVES else "")
    figures = {"F1": sweep.f1, "precision": sweep.precision, "recall": sweep.recall}
    return [
        unit_chart(title, "recall (the legend gives AP50)", RECALL_THRESHOLDS, precision[:MOST_CURVES]),
        unit_chart(
            f"Best score threshold: {diagnosis.threshold:.2f}",
            "score threshold",
            SCORE_THRESHOLDS,
            [(name, values, values[best]) for name, values in figures.items()],
            marker=diagnosis.threshold,
        ),
    ]


def _classes(truth: Annotations, diagnosis: Diagnosis, mistakes: np.ndarray) -> Table:
    shown, note = weakest_rows(diagnosis.precision.mean(1))
    rows = []
    for label in shown:
        sweep, curve = diagnosis.by_class[label], diagnosis.precision[label]
        best: list[object] = [None] * 3
        if (at := sweep.best) is not None:
            best = [Share(None, f"{SCORE_THRESHOLDS[at]:.2f}"), sweep.precision[at], sweep.recall[at]]
        sketch = Sketch(unit_points(RECALL_THRESHOLDS, curve))
        rows.append([truth.classes[label], sweep.objects, Share(curve.mean()), sketch, *best, *mistakes[label]])
    columns = ["class", "objects", "AP50", "PR curve", "best threshold", "precision", "recall"]
    columns += ["wrong class" if kind is Verdict.CLASS else kind.name.lower() for kind in MISTAKES]
    note += (
        "Precision and recall are at the class's own best threshold."
        f" Mistakes are at {diagnosis.threshold:.2f}, and a wrong box counts for the class that it names."
    )
    return Table("", columns, rows, note, wide=True)


def _findings(truth: Annotations, diagnosis: Diagnosis, mistakes: np.ndarray) -> list[Finding]:
    """`mistakes` is [C, 5]: the count of each of `MISTAKES` for each class."""
    sweep, best = diagnosis.overall, diagnosis.overall.best
    if not sweep.objects:
        boxes = f"{counted(int(mistakes.sum()), 'detection')} at score {diagnosis.threshold:.2f}"
        return [Finding(f"This split has no objects to find, and got {boxes}.", "Score a split that has labels.")]
    if best is None:
        fact = "The model detects nothing."
        if sweep.detections[0]:
            fact = f"No detection matches any of the {counted(sweep.objects, 'object')}, at any score."
        return [Finding(fact, "Train for longer. If the loss does not fall, check the labels with `tbx data check`.")]

    at_best = (
        f"At score {diagnosis.threshold:.2f}, the best threshold, the model finds {percent(sweep.recall[best])} of"
        f" the objects, and {percent(sweep.precision[best])} of its boxes are right."
    )
    objects = np.array([own.objects for own in diagnosis.by_class])
    return [
        *_commonest_kinds(truth, diagnosis, mistakes),
        *weakest_class(truth.classes, "AP50", diagnosis.precision.mean(1), objects, "object"),
        *_small_objects(diagnosis),
        *_loose_boxes(diagnosis),
        Finding(at_best, "`tbx predict` uses the threshold found on validation. `--score-thr` sets another."),
    ]


def _commonest_kinds(truth: Annotations, diagnosis: Diagnosis, mistakes: np.ndarray) -> Iterator[Finding]:
    counts, total = mistakes.sum(0), int(mistakes.sum())
    for rank, column in enumerate(np.argsort(-counts, kind="stable")[:2]):
        if not counts[column] or (rank and counts[column] < total / 4):
            return
        name, advice = ADVICE[MISTAKES[column]]
        fact = f"{name}: {counts[column]:,} of {counted(total, 'mistake')}."
        if MISTAKES[column] is Verdict.CLASS and (mix_ups := diagnosis.confusion.mix_ups(len(truth.classes))):
            actual, predicted = (quoted(truth.classes[label]) for label in mix_ups[0][:2])
            fact += f" Most often, {actual} is taken for {predicted}."
        elif len(truth.classes) > 1 and (most := mistakes[:, column].max()) > counts[column] / 2:
            fact = f"{fact[:-1]}, {most:,} of them {quoted(truth.classes[mistakes[:, column].argmax()])}."
        yield Finding(fact, advice)


def _small_objects(diagnosis: Diagnosis) -> Iterator[Finding]:
    counts = diagnosis.object_verdicts != Verdict.IGNORED
    found, small = diagnosis.object_verdicts == Verdict.CORRECT, diagnosis.object_areas < AREA_RANGES["s"][1]
    of_small, of_others = found[counts & small], found[counts & ~small]
    if min(len(of_small), len(of_others)) >= FEW and of_small.mean() < of_others.mean() - 0.15:
        yield Finding(
            f"Only {percent(of_small.mean())} of the objects under 32 \N{MULTIPLICATION SIGN} 32 pixels are found,"
            f" against {percent(of_others.mean())} of larger ones.",
            "Raise the `scale` that images are resized to. Cut large images into tiles with `tbx data tile`.",
        )


def _loose_boxes(diagnosis: Diagnosis) -> Iterator[Finding]:
    loose = diagnosis.ious[diagnosis.verdicts == Verdict.CORRECT] < 0.75
    if len(loose) >= FEW and loose.mean() > 0.4:
        yield Finding(
            f"Boxes fit loosely: {percent(loose.mean())} of the right ones have an IoU under 0.75.",
            "That holds mAP below AP50. If a tight fit matters, train longer or on larger images.",
        )
