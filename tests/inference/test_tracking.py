import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou

import toolbox
from toolbox.data.io.video import Video
from toolbox.errors import InputError
from toolbox.evaluation.mot import read_mot
from toolbox.inference.tracking import Tracker
from toolbox.structures import Detections


def found(*objects, columns=4):
    """Each is a box, a score and a label."""
    rows = torch.tensor(objects, dtype=torch.float32).reshape(-1, columns + 2)
    return Detections(rows[:, :columns], rows[:, -2], rows[:, -1].long())


def ids(tracker, frames):
    return [tracker(each).fields["track"].tolist() for each in frames]


def test_an_object_keeps_its_id_through_low_scores_and_a_gap_and_noise_gets_none():
    scores = [0.9] * 5 + [0.15] * 40 + [0.9] * 3 + [None] * 6 + [0.9] * 2
    noise = (300, 300, 330, 330, 0.3, 0)
    frames = [found(noise, *[(4 * t, 0, 4 * t + 30, 40, s, 0)] * bool(s)) for t, s in enumerate(scores)]
    assert ids(Tracker(), frames) == [[1] if score else [] for score in scores]


def test_a_track_starts_at_its_second_hit_and_ends_after_its_patience():
    box, tracker = (0, 0, 30, 40, 0.9, 0), Tracker(patience=2)
    frames = [found(*[box] * seen) for seen in (0, 1, 0, 1, 1, 0, 0, 1, 0, 0, 0, 1, 1)]
    assert ids(tracker, frames) == [[], [], [], [], [1], [], [], [1], [], [], [], [], [2]]
    assert tracker.tally(["a"]) == {"counts": {"a": 2}}


@pytest.mark.parametrize("speed", [10, 20, 28])
def test_an_object_that_enters_fast_gets_one_id(speed):
    frames = [found(*[(speed * t, 0, speed * t + 30, 40, 0.7, 0)] * bool(t)) for t in range(20)]
    assert ids(Tracker(), frames) == [[], []] + [[1]] * 18


def test_slanting_neighbours_keep_their_ids_however_they_are_written():
    def frame(t):
        first = (100 + 2 * t, 100 + 2 * t, 120, 10, np.pi / 4, 0.9, 0)
        second = (110 + 2 * t, 90 + 2 * t, *((120, 10, np.pi / 4) if t % 2 else (10, 120, -np.pi / 4)), 0.9, 0)
        return found(*((second, first) if t % 3 else (first, second)), columns=5)

    assert ids(Tracker(), map(frame, range(9))) == [[2, 1] if t % 3 else [1, 2] for t in range(9)]


def test_a_line_counts_each_crossing_of_its_own_length_once():
    tracker = Tracker(line=(0, 100, 200, 100))
    for t, y in enumerate([*range(70, 100, 4), 101, 99, 101, 99, *range(102, 130, 4)]):
        down, up, beside = ((x, at - 20, x + 30, at + 20, 0.9) for x, at in ((0, y), (100, 200 - y), (300, y)))
        tracker(found((*down, int(t == 3)), (*up, 1), (*beside, 0)))
    tally = tracker.tally(["car", "bus"])
    assert (tally["counts"], tally["crossings"]) == ({"car": 2, "bus": 1}, {"left": {"bus": 1}, "right": {"car": 1}})


def test_public_detections_are_tracked_as_well_as_by_the_published_trackers(public_data, tbx, tmp_path):
    import motmetrics

    figures = []
    for name in ("TUD-Campus", "TUD-Stadtmitte"):
        home, out = public_data / "mot15" / name, tmp_path / f"{name}.txt"
        assert tbx("track", "--detections", home / "det/det.txt", "--out", out)[0] == 0
        truth, tracks = (np.loadtxt(file, delimiter=",") for file in (home / "gt.txt", out))
        events = motmetrics.MOTAccumulator(auto_id=True)
        for frame in np.unique(truth[:, 0]):
            both = [rows[rows[:, 0] == frame] for rows in (truth, tracks)]
            iou = box_iou(*(box_convert(torch.tensor(rows[:, 2:6]), "xywh", "xyxy") for rows in both)).numpy()
            events.update(*(rows[:, 1] for rows in both), np.where(iou >= 0.5, 1 - iou, np.nan))
        figures.append(motmetrics.metrics.create().compute(events, metrics=["mota", "idf1"]).to_numpy()[0])
    print(figures := np.array(figures))
    assert (figures[:, 0] >= [0.59, 0.69]).all() and figures[:, 1].mean() > (0.606 + 0.735) / 2  # SORT's


@pytest.mark.parametrize(
    "text",
    ["2,-1,1.5,2,3,4,0.9,-1,-1,-1\r\n", "Run 3\nframe;id;x;y;w;h;conf\n\n2;-1;1,5;2;3;4;0,9\n", "2 -1 1.5 2 3 4 .9"],
)
def test_detections_are_read_as_people_save_them(tmp_path, text):
    (file := tmp_path / "det.txt").write_text(text)
    assert [each.boxes.tolist() for each in read_mot(file)] == [[], [[1.5, 2, 4.5, 6]]]
    file.write_text(text + "\n0,-1,1,2,3,4,1")
    with pytest.raises(InputError, match=r"det.txt, line \d: frames are whole numbers from 1"):
        read_mot(file)


def test_frames_give_a_video_text_and_counts(trained, scenes, tmp_path, tbx):
    image = np.array(Image.open(sorted((scenes / "val").glob("*.*g"))[0]))
    (frames := tmp_path / "frames").mkdir()
    for number in range(1, 12):
        Image.fromarray(image).save(frames / f"{number}.png")
    status, out, _ = tbx("track", trained.checkpoint, frames, "--json", "--out", tmp_path, "--score-thr", 0.15)
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and [(line["frame"], line["image"]) for line in lines[8:]] == [
        (number - 1, str(frames / f"{number}.png")) for number in (9, 10, 11)
    ]
    (tracks,) = {tuple(each["track"] for each in line["detections"]) for line in lines}
    (shown,) = toolbox.load(trained.checkpoint)(image, 0.15)
    assert len(tracks) == sum(lines[-1]["counts"].values()) == len(shown) > 0
    assert len(np.loadtxt(tmp_path / "tracks.txt", delimiter=",")) == 11 * len(tracks)
    assert len(list(Video(tmp_path / "tracks.mp4", ""))) == 11
    *_, last = toolbox.load(trained.checkpoint).track(tmp_path / "tracks.mp4", 0.15, line=(0, 0, 9, 9))
    assert last.frame == 10 and last.tally["crossings"] == {"left": {}, "right": {}}
