from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from data.labelled import boxes_of, names_of

from toolbox.data.splits import read_split, split_names

COUNTS = {
    "bccd": ("voc", {"train": (205, 2805), "val": (87, 1138), "test": (72, 945), "trainval": (292, 3943)}),
    "ssdd": (
        "dota",
        {"train": (928, 2041), "test": (232, 546), "test_inshore": (46, 172), "test_offshore": (186, 374)},
    ),
    "coco-tiny": ("coco", {"train": (50, 470), "val": (50, 382)}),
    "dota-sample": ("dota", {"all": (2, 600)}),
    "formats/labelimg-voc": ("voc", {"all": (5, 8)}),
    "formats/roboflow-yolo": ("yolo", {"train": (5, 47), "val": (5, 76), "test": (5, 63)}),
    "formats/roboflow-yolo-obb": ("yolo", {"train": (3, 26), "val": (3, 24), "test": (3, 21)}),
    "formats/roboflow-coco": ("coco", {"test": (29, 376)}),
}
COUNTS_WITHOUT_IMAGES = {
    "coco-eval": ("coco", {"all": (100, 830)}),
    "dota-sample/labelTxt_no_image": ("dota", {"all": (5, 384)}),
    "formats/cvat-voc100/yolo": ("yolo", {"train": (100, 273)}),
    "formats/hrsc": ("hrsc", {"all": (1, 1)}),
    "formats/cvat-voc100": ("coco", {"all": (100, 273)}),
}


@pytest.mark.parametrize("folder", COUNTS | COUNTS_WITHOUT_IMAGES)
def test_published_counts(public_data, folder):
    path = public_data / folder
    splits = {name: read_split(path, name, need_images=folder in COUNTS) for name in split_names(path)}
    (found_format,) = {labels.format for labels in splits.values()}
    counts = {name: (len(labels), len(labels.labels)) for name, labels in splits.items()}
    assert (found_format, counts) == (COUNTS | COUNTS_WITHOUT_IMAGES)[folder]


def test_bccd_keeps_its_two_boxes_of_no_area(public_data):
    labels = read_split(public_data / "bccd", "trainval+test")
    assert Counter(names_of(labels)) == {"RBC": 4155, "WBC": 372, "Platelets": 361}
    assert (np.ptp(labels.corners, axis=1).prod(1) == 0).sum() == 2


def test_coco_keeps_crowds_and_its_own_category_ids(public_data):
    labels = read_split(public_data / "coco-tiny")
    assert (len(labels.classes), labels.category_ids[-1], labels.crowd.sum()) == (80, 90, 5)


def test_one_label_set_reads_alike_as_voc_and_as_coco(public_data):
    voc, coco = (read_split(public_data / "formats/cvat-voc100" / name, need_images=False) for name in ("voc", "coco"))

    def objects(labels):
        stems = [Path(path).stem for path in labels.paths[labels.owners]]
        return sorted(zip(stems, names_of(labels), boxes_of(labels), strict=True))

    assert objects(voc) == objects(coco)
    assert voc.difficult.sum() == 38


def test_the_hrsc_box_points_at_the_labelled_bow(public_data):
    (corners,) = read_split(public_data / "formats/hrsc", need_images=False).corners
    assert np.linalg.norm((corners[0] + corners[3]) / 2 - (143, 776)) < 40
