"""Every check of a dataset of boxes."""

import os
import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.checks import boxes, details
from toolbox.data.checks.findings import Example, Findings, held_warnings
from toolbox.data.checks.images import Decoded, check_images, choose_examples
from toolbox.data.formats import FilePerImage, Format, ImageLabels
from toolbox.data.headers import describe_size, fit_to_images, read_headers
from toolbox.data.spelling import lookalike_classes
from toolbox.data.splits.boxes import all_classes
from toolbox.data.stated_sizes import HOW_TO_MEND, Verdict, judge_sizes
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError, first_few

_FAULTY_EXAMPLES = 5


def check_detection(dataset: Format, pipeline: Pipeline | None = None) -> Findings:
    """With the `pipeline` of training, also finds the objects that it makes too small."""
    findings = Findings(dataset.path, dataset.name, "detection")
    label_files: dict[str, str] = {}
    splits = {name: _read(dataset, name, findings, label_files) for name in dataset.splits}
    read = {name: labels for name, labels in splits.items() if labels is not None}
    findings.classes = all_classes(dataset, list(read.values()))
    read = {name: labels.with_classes(findings.classes) for name, labels in read.items()}
    for name in splits:
        own = read[name].labels if name in read else np.zeros(0, np.int64)
        findings.count(name, len(read.get(name, ())), len(own), own)
        if name in read and (fields := read[name].fields.typed()):
            findings.splits[name]["fields"] = {key: int(field.labelled.sum()) for key, field in fields.items()}
    for sentence in lookalike_classes(findings.classes):
        findings.add("warning", "similar_class_names", dataset.path, sentence)
    if not read:
        return findings

    sound = check_images(findings, {name: labels.paths.tolist() for name, labels in read.items()})
    fitted = _each_once([_fitted(findings, labels, label_files) for labels in read.values()])
    labels = fitted.keep_objects(~boxes.boxes_in_fractions(fitted))
    files = [label_files.get(path, path) for path in labels.paths.tolist()]
    faulty = _check_boxes(findings, labels, files)
    if pipeline is not None:
        _check_small_boxes(findings, labels, pipeline)
    if not len(fitted.labels) and not any(problem.kind == "malformed_labels" for problem in findings.problems):
        findings.add("error", "no_objects", dataset.path, "the labels hold no objects. Export them again.")
    if len(fitted.labels) and fitted.ignored.all():
        message = "every object is marked as a crowd or as difficult, so none is learnt or scored. Clear those marks."
        findings.add("error", "no_objects", dataset.path, message)
    findings.measure("objects_per_image", labels.counts)
    findings.measure("object_shorter_side", boxes.shorter_sides(labels))
    findings.examples = _examples(labels, faulty, sound)
    return findings


def _read(dataset: Format, split: str, findings: Findings, label_files: dict[str, str]) -> Annotations | None:
    """None if the split is malformed. Notes in `label_files` which file labels each image, where it has its own."""
    parsed: list[Path] = []
    reader = _forgiving(dataset, findings, parsed) if isinstance(dataset, FilePerImage) else dataset
    try:
        with held_warnings() as warnings:
            labels = reader.read(split)
    except InputError as error:
        findings.add_message("error", "malformed_labels", str(error))
        return None
    paths = labels.paths.tolist()
    if len(parsed) == len(paths):
        label_files |= {path: str(file) for path, file in zip(paths, parsed, strict=True) if os.path.exists(file)}
    # A reader's warning about objects ends with the images that hold them. The first stands for all.
    files = {os.path.basename(path): label_files.get(path, path) for path in reversed(paths)} if warnings else {}
    for message in warnings:
        named = (files[name] for name in re.split(r", in |[:,] | and \d+ more|\.$", message) if name in files)
        findings.add_message("warning", "changed_on_reading", message, next(named, None))
    return labels


def _forgiving(dataset: FilePerImage, findings: Findings, parsed: list[Path]) -> FilePerImage:
    """The same dataset, but a malformed file is a finding and holds no objects, so that it hides no other fault."""

    class Forgiving(type(dataset)):  # type: ignore[misc]
        def __init__(self) -> None:
            self.__dict__ = dict(vars(dataset))

        def parse(self, file: Path) -> ImageLabels:
            parsed.append(file)
            try:
                return super().parse(file)
            except InputError as error:
                findings.add_message("error", "malformed_labels", str(error))
                return ImageLabels()

    return Forgiving()


def _each_once(splits: list[Annotations]) -> Annotations:
    """All the images. One that several splits list, as `trainval` does, stays once for each way it is labelled."""
    joined = reduce(Annotations.followed_by, splits)
    first: dict[tuple[str, int], int] = {}
    for image, path in enumerate(joined.paths.tolist()):
        first.setdefault((path, hash(joined.corners[joined.objects_of(image)].tobytes())), image)
    return joined.take_images(list(first.values()))


def _fitted(findings: Findings, labels: Annotations, label_files: Mapping[str, str]) -> Annotations:
    """The labels as training would have them, with a problem for each image whose size needed judging."""
    paths = labels.paths.tolist()
    headers = read_headers(paths)
    verdicts = judge_sizes(labels, headers)
    for image, verdict in verdicts.items():
        file = label_files.get(paths[image], paths[image])
        message = f"{describe_size(labels, image, headers[image])} {verdict.value}."
        if verdict.ambiguous:
            findings.add("error", "size_mismatch", file, f"{message} {HOW_TO_MEND}")
        else:
            kind = "exif_rotation" if verdict in (Verdict.UPRIGHT, Verdict.TURNED) else "size_mismatch"
            findings.add("warning", kind, file, message)
    return fit_to_images(labels, headers, verdicts)


def _check_boxes(findings: Findings, labels: Annotations, files: list[str]) -> np.ndarray:
    """A problem for each image and kind of fault. Returns [M]: which objects have any."""
    empty = boxes.empty_boxes(labels)
    outside = boxes.boxes_outside(labels) & ~empty
    overhanging = boxes.boxes_past_the_edge(labels) & ~outside & ~empty
    repeated, contested = boxes.repeated_boxes(labels)
    faults = (
        ("empty_box", empty, "are empty, with no area", "Training leaves them out."),
        ("box_outside_image", outside, "lie outside the image", "Training leaves them out."),
        ("box_past_edge", overhanging, "reach outside the image's edge", "They are kept."),
        ("duplicate_box", repeated, "duplicate another", "Delete the copies, which count as missed in scoring."),
        ("duplicate_box", contested, "duplicate one of another class", "Keep the right class."),
        ("missing_mask", details.without_masks(labels), "have no mask, though others do", "They teach only their box."),
        ("mask_outside_box", details.stray_masks(labels), "do not hold their mask", "What is outside is not learnt."),
        ("point_outside_box", details.stray_points(labels), "are far from a keypoint", "Such a point is not learnt."),
    )
    owners, extents = labels.owners, np.concatenate(labels.bounds, 1)

    def describe(index: int) -> str:
        edges = ", ".join(f"{edge:g}" for edge in extents[index].round(1))
        return f"{labels.classes[labels.labels[index]]!r} at ({edges})"

    for kind, faulty, finding, outcome in faults:
        for image in np.unique(owners[faulty]).tolist():
            own = labels.objects_of(image)
            objects = own.start + np.flatnonzero(faulty[own])
            message = f"{len(objects)} box(es) {finding}: {first_few(map(describe, objects), 3)}. {outcome}"
            findings.add("warning", kind, files[image], message)
    return np.any([faulty for _, faulty, _, _ in faults], 0)


def _check_small_boxes(findings: Findings, labels: Annotations, pipeline: Pipeline) -> None:
    small = boxes.small_boxes(labels, pipeline)
    for label in np.unique(labels.labels[small]).tolist():
        own = labels.labels == label
        findings.add(
            *("warning", "small_objects", findings.path),
            f"{(small & own).sum()} of {own.sum()} {labels.classes[label]!r} objects are too small for the config,"
            f" under {boxes.SMALLEST_SIDE} pixels across once resized: {boxes.images_with(labels, small & own)}."
            " Raise its scale, or cut tiles with `tbx data tile`.",
        )


def _examples(labels: Annotations, faulty: np.ndarray, sound: Mapping[str, Decoded]) -> list[Example]:
    """Some images with faulty boxes, then one of each class from the rarest up, then any."""
    paths, owners = labels.paths.tolist(), labels.owners
    usable = np.array([path in sound for path in paths], bool)
    shown = usable[owners]
    _, firsts, counts = np.unique(labels.labels[shown], return_index=True, return_counts=True)
    wanted = [*np.unique(owners[faulty & shown])[:_FAULTY_EXAMPLES], *owners[shown][firsts[counts.argsort()]]]
    return [
        Example(paths[image], os.path.basename(paths[image]), labels.corners[own], labels.labels[own])._replace(
            fields=labels.fields.take(own)
        )
        for image in choose_examples(usable, wanted)
        for own in [labels.objects_of(image)]
    ]
