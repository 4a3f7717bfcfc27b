import json
from collections import Counter
from itertools import combinations

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

from toolbox.data.synthetic import write_scenes
from toolbox.data.synthetic.scene import make_scene
from toolbox.errors import InputError, ToolboxError

both_box_types = pytest.mark.parametrize("rotated", [False, True], ids=["horizontal", "rotated"])


def read_scenes(folder, rotated):
    """(image, [(class name, corners)]) for each scene of `train`, read without the toolbox."""
    if rotated:
        for path in sorted((folder / "train/images").iterdir()):
            rows = map(str.split, (folder / f"train/labelTxt/{path.stem}.txt").read_text().splitlines())
            yield (
                np.array(Image.open(path)),
                [(row[8], np.array(row[:8], float).reshape(4, 2)) for row in rows],
            )
        return
    coco = json.loads((folder / "annotations/instances_train.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    for entry in coco["images"]:
        image = np.array(Image.open(folder / "train" / entry["file_name"]))
        assert image.shape[:2] == (entry["height"], entry["width"])
        objects = [(o["category_id"], *o["bbox"]) for o in coco["annotations"] if o["image_id"] == entry["id"]]
        square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        yield image, [(names[number], square * [w, h] + [x, y]) for number, x, y, w, h in objects]


def painted_blobs(image):
    """The centres of the pixels of each patch of paint. Backgrounds and clutter are paler."""
    count, blobs = cv2.connectedComponents((image.min(2) < 165).astype(np.uint8))
    points = [np.argwhere(blobs == blob)[:, ::-1] + 0.5 for blob in range(1, count)]
    return [blob for blob in points if len(blob) > 40]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


@both_box_types
def test_labels_are_tight_around_the_painted_pixels(tmp_path, rotated):
    write_scenes(tmp_path, {"train": 25}, size=(256, 192), rotated=rotated)
    slack = []
    for image, objects in read_scenes(tmp_path, rotated):
        blobs = painted_blobs(image)
        assert len(blobs) == len(objects)
        for _, corners in objects:
            blob = min(blobs, key=lambda blob: np.linalg.norm(blob.mean(0) - corners.mean(0)))
            for start, side in zip(corners, np.roll(corners, -1, 0) - corners, strict=True):
                inward = np.array([-side[1], side[0]]) / np.linalg.norm(side)
                slack.append(((blob - start) @ inward).min())
    # A pixel's centre is half a pixel inside its edge, and sharp tips fade before they end.
    assert -0.5 < min(slack) < np.median(slack) < 0.8
    assert max(slack) < 2.5


@both_box_types
def test_classes_differ_in_shape_and_not_in_colour(tmp_path, rotated):
    write_scenes(tmp_path, {"train": 80}, rotated=rotated)
    fills, colours = {}, {}
    for image, objects in read_scenes(tmp_path, rotated):
        blobs = painted_blobs(image)
        for name, corners in objects:
            blob = min(blobs, key=lambda blob: np.linalg.norm(blob.mean(0) - corners.mean(0)))
            fills.setdefault(name, []).append(len(blob) / shapely.MultiPoint(blob).oriented_envelope.area)
            colours.setdefault(name, []).append(np.median(image[*blob.astype(int).T[::-1]], axis=0))
    fullest_first = sorted(fills, key=lambda name: -np.median(fills[name]))
    expected = ["bar", "ellipse", "dumbbell", "arrow"] if rotated else ["square", "circle", "triangle", "star"]
    assert fullest_first == expected
    between = np.std([np.mean(values, 0) for values in colours.values()], axis=0)
    within = np.min([np.std(values, 0) for values in colours.values()], axis=0)
    assert (between < within / 3).all()


@both_box_types
@pytest.mark.parametrize("size", [(64, 64), (64, 200), (320, 96)])
def test_objects_are_whole_and_apart_at_any_size(size, rotated):
    for seed in range(25):
        image, shapes = make_scene(np.random.default_rng(seed), size, rotated)
        boxes = [shapely.Polygon(shape.corners) for shape in shapes]
        assert image.shape == (size[1], size[0], 3)
        assert 1 <= len(boxes) <= 6
        assert shapely.box(0, 0, *size).contains(boxes).all()
        assert not any(a.intersects(b) for a, b in combinations(boxes, 2))


def test_rotated_objects_are_elongated_and_point_every_way():
    scenes = (make_scene(np.random.default_rng(seed), (64, 64), True)[1] for seed in range(60))
    sides = np.array([np.diff(shape.corners[:3], axis=0) for shapes in scenes for shape in shapes])
    lengths = np.linalg.norm(sides, axis=-1)
    assert (lengths[:, 0] > 1.9 * lengths[:, 1]).all()
    octants = Counter(np.arctan2(sides[:, 0, 1], sides[:, 0, 0]) // (np.pi / 4))
    assert len(octants) == 8
    assert min(octants.values()) > len(sides) / 20


@both_box_types
def test_a_scene_depends_only_on_seed_split_and_index(tmp_path, rotated):
    def images(name, splits, seed=0):
        files = contents(write_scenes(tmp_path / name, splits, size=(64, 64), rotated=rotated, seed=seed))
        return {path: data for path, data in files.items() if path.endswith(".jpg")}

    both = images("both", {"train": 3, "val": 3})
    assert len(set(both.values())) == 6
    assert images("fewer", {"val": 2}).items() < both.items()
    assert not set(images("reseeded", {"train": 3}, seed=1).values()) & set(both.values())


@both_box_types
def test_writing_again_leaves_nothing_of_a_longer_split(tmp_path, rotated):
    for name, count in [("again", 4), ("again", 2), ("fresh", 2)]:
        write_scenes(tmp_path / name, {"train": count}, size=(64, 64), rotated=rotated)
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh")


def test_a_size_too_small_for_shapes_is_refused(tmp_path):
    with pytest.raises(InputError, match="8 x 100"):
        write_scenes(tmp_path, {"train": 1}, size=(8, 100))


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(ToolboxError, match="taken"):
        write_scenes(tmp_path / "taken", {"train": 1})
