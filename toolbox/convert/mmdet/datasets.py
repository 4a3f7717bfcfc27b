"""Where the data lies, and how it is loaded and scored."""

import posixpath
from collections.abc import Sequence
from typing import Any, NamedTuple

from toolbox.arguments import check_kind
from toolbox.convert.mmdet.class_names import BY_DATASET
from toolbox.convert.mmdet.options import Options
from toolbox.convert.mmdet.pipelines import pipeline
from toolbox.errors import InputError

VOC_LIKE = ("VOCDataset", "XMLDataset")
LISTED = (*VOC_LIKE, "HRSCDataset")
KNOWN = (*LISTED, "CocoDataset", "DOTADataset", "DOTAv15Dataset", "DOTAv2Dataset")
USE_DATA = "Name the data with --data"


class Data(NamedTuple):
    place: dict[str, Any]  # data_root, split and filter_cfg
    pipeline: list[dict[str, Any]]
    classes: Sequence[str] | None  # as the config lists them
    usual_classes: Sequence[str] | None  # of this kind of dataset
    shifted: bool  # whether its reader takes 1 from every coordinate
    label_file: str | None = None  # COCO labels, whose order of categories numbers the classes
    repeats: int = 1


def dataset(options: Options) -> Data:
    """Only the pipeline of a test set can change predictions. The rest is noted where it cannot be carried over."""
    name, strict = options.name(), not options.training
    steps = pipeline(options.parts("pipeline"))
    options.training = True
    if name in ("RepeatDataset", "MultiImageMixDataset", "ClassBalancedDataset", "ConcatDataset"):
        options.skip("ignore_keys", "lazy_init")
        members = options.parts("datasets" if name == "ConcatDataset" else "dataset")
        if not members:
            raise InputError(f"{options.place}: {name} holds no dataset.")
        for member in members:
            member.training = not strict
        inner = _joined([dataset(member) for member in members], options)
        return inner._replace(pipeline=inner.pipeline + steps, repeats=inner.repeats * options.take("times", 1, int))

    metainfo = options.take("metainfo", None, dict | None) or {}
    classes = metainfo.get("classes", metainfo.get("CLASSES"))
    place = _place(options, name) if options.kind(*KNOWN, instead=USE_DATA) else {}
    listed = [classes] if isinstance(classes, str) else classes
    check_kind(listed, Sequence[str] | None, f"{options.place}.metainfo.classes")
    label_file = place.get("data_root") if name == "CocoDataset" else None
    return Data(place, steps, listed, BY_DATASET.get(name), name in VOC_LIKE, label_file)


def _place(options: Options, name: str) -> dict[str, Any]:
    options.skip("backend_args", "test_mode", "img_suffix", "serialize_data", "lazy_init")
    root, labels = options.take("data_root", None, str | None) or "", options.take("ann_file", "", str)
    prefixes = options.take("data_prefix", {}, dict)
    filters = options.part("filter_cfg").carry("filter_empty_gt", "min_size")
    place: dict[str, Any] = {"filter_cfg": filters} if filters else {}
    if not labels:
        return place
    file = posixpath.normpath(posixpath.join(root, labels))
    if name in LISTED:
        folder, lists, _ = f"./{file}".rpartition("/ImageSets/") if file[0] != "/" else file.rpartition("/ImageSets/")
        split = posixpath.splitext(posixpath.basename(file))[0]
        return place | {"data_root": posixpath.normpath(folder if lists else root), "split": split}
    images = posixpath.normpath(posixpath.join(root, str(prefixes.get("img", prefixes.get("img_path", "")))))
    near = posixpath.dirname(file if "DOTA" in name else posixpath.dirname(file))
    if not images.startswith(near):
        options.cannot("data_prefix", f"images are looked for near their labels, and not in {images}. {USE_DATA}")
        return place
    return place | {"data_root": file}


def _joined(members: Sequence[Data], options: Options) -> Data:
    first = members[0]
    if len(members) == 1:
        return first
    roots, splits = ([member.place.get(key) for member in members] for key in ("data_root", "split"))
    if all(splits) and len(set(roots)) == 1:
        return first._replace(place=first.place | {"split": "+".join(map(str, splits))})
    if all(splits) and len({posixpath.dirname(str(root)) for root in roots}) == 1:
        names = [f"{posixpath.basename(str(root))}/{split}" for root, split in zip(roots, splits, strict=True)]
        return first._replace(
            place=first.place | {"data_root": f"{posixpath.dirname(str(roots[0]))}@voc", "split": "+".join(names)}
        )
    options.cannot("datasets", "datasets in different places cannot be joined. Only the first is used")
    return first


def evaluator(config: Options) -> dict[str, Any]:
    """Each of our metrics reports all the figures, so this only picks the headline."""
    config.skip("test_evaluator")
    wrapped = isinstance(config.given.get("val_evaluator"), dict) and "metrics" in config.given["val_evaluator"]
    metrics = (
        config.part("val_evaluator", training=True).parts("metrics") if wrapped else config.parts("val_evaluator", True)
    )
    for metric in metrics[:1]:
        if metric.given.get("iou_thrs") not in (None, 0.5, [0.5]):
            metric.cannot("iou_thrs", "the headline score keeps its usual thresholds")
    for metric in metrics:
        metric.skip_rest()
    kind = metrics[0].kind("CocoMetric", "RotatedCocoMetric", "VOCMetric", "DOTAMetric") if metrics else None
    if kind in ("VOCMetric", "DOTAMetric"):
        return {"type": "VOCMetric", **metrics[0].carry("eval_mode")}
    return {"type": "CocoMetric"}
