"""What is held out, what a checkpoint remembers of it, and what a test then scores. No model is trained."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from data.labelled import BOX, voc_text, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from toolbox.data.seeding import Draw
from toolbox.data.splits.boxes import BoxSplits
from toolbox.data.splits.holding_out import a_tenth
from toolbox.data.splits.marks import Marks, content_marks
from toolbox.data.splits.seen import Seen
from toolbox.data.synthetic import write_scenes
from toolbox.data.tiling import Tiling, tile_dataset
from toolbox.errors import InputError
from toolbox.tasks.classification import ClassificationDataset
from toolbox.tasks.detection import DetectionDataset
from toolbox.tasks.text import TextDataset

STORED = Path(__file__).parents[2] / "stored/format_1"
EVERY_TASK = pytest.mark.parametrize("kind", [DetectionDataset, TextDataset, ClassificationDataset])


def add(kind, root, seeds, suffix=".png", label=None):
    """`seeds` maps the stem of each new image to the seed of its pixels."""
    for stem, seed in seeds.items():
        name = label or "ab"[seed % 2]
        folder = root / (name if kind is ClassificationDataset else "JPEGImages")
        folder.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (2, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((64, 32), Image.Resampling.BILINEAR).save(folder / f"{stem}{suffix}")
        if kind is DetectionDataset:
            write(root / "Annotations" / f"{stem}.xml", voc_text([(name, BOX)]))
    return listed(kind, root)


def listed(kind, root):
    if kind is TextDataset:
        write(root / "labels.txt", "".join(f"JPEGImages/{file.name} ab\n" for file in sorted(root.glob("*/*"))))
    return root


def remove(kind, root, stems):
    for file in [file for file in root.glob("*/*") if file.stem in stems]:
        file.unlink()
    return listed(kind, root)


def numbered(numbers, offset=0):
    return {str(number): number + offset for number in numbers}


def stems(dataset):
    return {Path(path).stem for path in dataset.truth.paths}


def run(kind, root, earlier=None, **options):
    train, val = kind([], str(root), **options), kind([])
    train.earlier = earlier or {}
    return train, val, json.loads(json.dumps(train.open_for_training(val)))


def scored(train, facts, root=None, split=None):
    dataset = type(train)([], root and str(root), split)
    dataset.open_for_testing(facts, train)
    return dataset


@EVERY_TASK
def test_a_grown_shrunk_or_renamed_dataset_is_scored_on_what_was_not_trained_on(kind, tmp_path):
    root = add(kind, tmp_path / "a", numbered(range(40)))
    train, val, facts = run(kind, root)
    held, trained = stems(val), sorted(stems(train))
    assert len(held) == 4
    shrunk = remove(kind, shutil.copytree(root, tmp_path / "b"), trained[:1])
    assert stems(scored(train, facts, shrunk)) == held
    renamed = add(kind, tmp_path / "c", {str(n + 1): n for n in range(40)} | {"0": 99})
    assert stems(scored(train, facts, renamed)) == {str(int(stem) + 1) for stem in held} | {"0"}
    add(kind, root, numbered(range(40, 60)) | {"copy": int(trained[0])})
    grown = scored(train, facts)
    assert stems(grown) == held | set(numbered(range(40, 60))) and not grown.shared & set(grown.truth.paths)
    with pytest.raises(InputError, match="trained on all 35 images.*--split all"):
        scored(train, facts, remove(kind, shrunk, held))
    assert len(scored(train, facts, shrunk, "all").shared) == 35


@EVERY_TASK
def test_images_that_were_saved_anew_are_known_and_others_of_the_same_names_are_not(kind, tmp_path):
    train, val, facts = run(kind, add(kind, tmp_path / "a", numbered(range(20))))
    assert stems(scored(train, facts, add(kind, tmp_path / "b", numbered(range(20)), ".jpg"))) == stems(val)
    other = scored(train, facts, add(kind, tmp_path / "c", numbered(range(20), offset=100)))
    assert (len(other), other.shared) == (20, set())


@EVERY_TASK
def test_a_resumed_run_keeps_its_sides_and_remembers_images_that_have_gone(kind, tmp_path):
    root = add(kind, tmp_path / "a", numbered(range(40)))
    before = shutil.copytree(root, tmp_path / "before")
    train, val, facts = run(kind, root)
    remove(kind, add(kind, root, numbered(range(40, 70))), sorted(stems(train))[:5])
    later, later_val, later_facts = run(kind, root, facts)
    assert stems(later_val) == stems(val) and len(later) == 61
    assert stems(scored(later, later_facts, before)) == stems(val)
    assert later_facts["digests"][0] != facts["digests"][0] and later_facts["digests"][1] == facts["digests"][1]
    renewed = stems(run(kind, remove(kind, root, stems(val)), facts)[1])
    assert renewed and renewed <= set(numbered(range(40, 70)))


@EVERY_TASK
@pytest.mark.parametrize("pattern", ["{0}x{1}", "p{0}_jpg.rf.a{1}", "P{0}__1024__{1}___0", "p{0}_crop_{1}"])
def test_a_group_is_held_out_whole(kind, pattern, tmp_path):
    copies = "x" in pattern
    seeds = {pattern.format(n, k): n + (0 if copies else 100 * k) for n in range(20) for k in range(3)}
    train, val, facts = run(kind, add(kind, tmp_path, seeds))
    ours, theirs = ({seeds[stem] % 100 for stem in stems(side)} for side in (train, val))
    assert (len(val), len(theirs), ours & theirs, val.shared) == (6, 2, set(), set())
    assert stems(scored(train, facts)) == stems(val)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2)), min_size=1, max_size=60))
def test_no_group_is_divided_and_every_class_is_left_an_image(rows):
    groups, strata = np.array(rows).T
    held = a_tenth([f"{n}.jpg" for n in range(len(rows))], groups, strata)
    assert not set(groups[held]) & set(groups[~held]) and set(strata[~held]) == set(strata)


def test_a_photo_is_the_same_whatever_its_metadata_and_a_raw_image_differs_by_one_pixel(tmp_path):
    image = Image.new("RGB", (300, 300))
    image.save(tmp_path / "a.jpg")
    image.save(tmp_path / "b.jpg", comment="edited")
    image.save(tmp_path / "c.bmp")
    image.putpixel((7, 70), (1, 1, 1))
    image.save(tmp_path / "d.bmp")
    a, b, c, d = content_marks(sorted(map(str, tmp_path.iterdir())))
    assert a == b and c != d


def test_the_record_of_120000_images_is_small_and_exact():
    rng = np.random.default_rng(0)
    marks = Marks(rng.integers(1, 2**48, 120_000), rng.integers(1, 2**32, 120_000), np.zeros(120_000, np.int64))
    seen = Seen().after(marks, Marks(*(column[:0] for column in marks)), [], False, None)
    assert len(text := json.dumps(seen.facts())) < 10**6
    assert set(Seen.from_facts(json.loads(text)).trained[:, 0]) == set(marks.contents)


def test_given_splits_name_the_copies_and_variants_that_they_share(tmp_path):
    seeds = {"a_jpg.rf.1": 0, "b": 1, "a_jpg.rf.2": 2, "c": 1, "d": 3, "a_jpg.rf.3": 4}
    root = add(DetectionDataset, tmp_path / "a", seeds)
    for split, names in {"train": "a_jpg.rf.1\nb", "val": "a_jpg.rf.2\nc\nd", "test": "a_jpg.rf.3"}.items():
        write(root / f"ImageSets/Main/{split}.txt", names)
    train, val, facts = run(DetectionDataset, root)
    assert {Path(path).stem for path in val.shared} == {"a_jpg.rf.2", "c"}
    assert len(scored(train, facts, shutil.copytree(root, tmp_path / "b"), "test").shared) == 1
    assert not scored(train, facts, add(DetectionDataset, tmp_path / "c", {"a_jpg.rf.9": 9})).shared


def test_ssdd_shares_ten_test_images(public_data):
    splits = BoxSplits(public_data / "ssdd")
    splits.for_training(val_split="test")
    assert len(splits.shared) == 10


@pytest.mark.parametrize(
    ("kind", "model", "data"),
    [
        (DetectionDataset, "detector", "scenes"),
        (TextDataset, "recogniser", "words"),
        (ClassificationDataset, "classifier", "colours"),
    ],
)
def test_a_checkpoint_without_a_record_is_scored_only_where_its_sides_can_be_known(kind, model, data, tmp_path):
    facts, original = torch.load(STORED / f"{model}.pth")["facts"], STORED / "data" / data
    train, held, later = run(kind, original, facts)
    assert stems(scored(train, facts)) == stems(held) == stems(scored(train, later))
    copy = shutil.copytree(original, tmp_path / data)
    gone = copy / Path(train.truth.paths[0]).relative_to(original)
    gone.unlink()
    if kind is TextDataset:
        write(copy / "labels.txt", (copy / "labels.txt").read_text().split("\n", 1)[1])
    if kind is DetectionDataset:
        file = copy / "annotations/instances_train.json"
        labels = json.loads(file.read_text())
        first = labels["images"].pop(0)["id"]
        labels["annotations"] = [each for each in labels["annotations"] if each["image_id"] != first]
        file.write_text(json.dumps(labels))
    assert stems(scored(train, facts, copy)) == stems(held)  # the run's own data still tells
    for root in (copy, tmp_path / "gone"):
        with pytest.raises(InputError, match="does not record which it trained on"):
            scored(kind([], str(root)), facts, copy)
    with pytest.raises(InputError, match="does not record which it trained on.*--load-from"):
        run(kind, copy, facts)


def test_scenes_keep_their_tiles_together_and_are_scored_in_tiles(tmp_path):
    scenes = write_scenes(tmp_path / "scenes", {"train": 5}, size=(128, 96))
    tile_dataset(scenes, tmp_path / "tiles", Tiling(64))
    train, val, facts = run(DetectionDataset, tmp_path / "tiles")
    ours, theirs = ({stem.partition("-")[0] for stem in stems(side)} for side in (train, val))
    assert (len(ours), len(theirs), len(val), val.tiling) == (4, 1, 6, None)
    assert facts["tiling"] == {"size": 64, "overlap": 12, "scales": [1.0], "merge_iou": None}
    assert (
        scored(train, facts, scenes).tiling == facts["tiling"] == run(DetectionDataset, STORED / "tiles")[2]["tiling"]
    )


@pytest.mark.parametrize("kind", [DetectionDataset, ClassificationDataset])
def test_classes_match_in_any_case_and_unknown_ones_stay_unless_a_subset_was_chosen(kind, tmp_path):
    root, other = tmp_path / "a", tmp_path / "b"
    for place, label, numbers in (
        (root, "dog", (0, 1)),
        (root, "cat", (2, 3)),
        (other, "Dog", (4,)),
        (other, "yak", (5, 6)),
    ):
        add(kind, place, numbered(numbers), label=label)
    train, _, facts = run(kind, root)
    test = scored(train, facts, other)
    assert (test.truth.classes, test.truth.labels.tolist()) == (("cat", "dog", "yak"), [1, 2, 2])
    assert test.unknown_classes == {"yak": 2}
    val = kind([], str(other))
    assert "Dog" not in kind([], str(root)).open_for_training(val)["classes"]
    assert val.truth.classes[val.truth.labels[0]] == "dog"
    train, _, facts = run(kind, root, metainfo={"classes": ["dog", "cat"]})
    test = scored(train, facts, other)
    assert (test.truth.labels.tolist(), test.unknown_classes) == ([0], {})
    with pytest.raises(InputError, match="'Dog' could mean any of 'dog', 'DOG'"):
        scored(kind([]), {"classes": ["dog", "DOG"]}, other)


def test_class_folders_of_two_splits_match_in_any_case(tmp_path):
    for seed, place in enumerate(("train/dog", "train/cat", "val/Dog", "test/DOG")):
        add(ClassificationDataset, (tmp_path / place).parent, {"1": seed}, label=Path(place).name)
    _, val, facts = run(ClassificationDataset, tmp_path)
    assert (facts["classes"], val.truth.labels.tolist()) == (["cat", "dog"], [1])


@EVERY_TASK
def test_deep_images_have_one_scale_in_training_validation_and_testing(kind, tmp_path):
    root = add(kind, tmp_path, numbered(range(8)))
    assert "levels" not in (shallow := run(kind, root)[2])
    for file in root.glob("*/*.png"):
        pixels = np.tile(np.linspace(1000, 3000 + 500 * int(file.stem), 64), (32, 1)).astype(np.uint16)
        pixels[:4, :4] = 2000
        Image.fromarray(pixels).save(file)
    train, val, facts = run(kind, root)
    key, (low, high) = ("bands", facts["bands"]["levels"][0]) if "bands" in facts else ("levels", facts["levels"])
    assert (key == "bands") == (kind is DetectionDataset)
    for side in (train, val, scored(train, facts)):
        corners = side.batch([Draw(index) for index in range(len(side))], (64, 32)).inputs[:, 0, 0, 0]
        (value,) = set(corners.tolist())
        assert value == pytest.approx(255 * (2000 - low) / (high - low), abs=0.001 if key == "bands" else 0.5)
    assert run(kind, root, shallow | {"levels": [0, 9]})[2]["levels"] == [0, 9]
    assert run(kind, root, shallow)[2].keys().isdisjoint({"levels", "bands"})
