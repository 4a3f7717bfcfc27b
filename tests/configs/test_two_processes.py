"""Run as a script, this is one of the two processes: it trains each config, then resumes a copy from half-way."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from configs.narrow import DETECTORS, LITE, narrow
from runs import assert_identical, finish, free_port, recorded, start, stored

import toolbox
from toolbox.data.synthetic import write_scenes

# Large enough for two cells at a stride of 128, which group norm needs.
RESIZE = {"num_workers": 0, "dataset": {"pipeline": [{"type": "Resize", "scale": (144, 96)}]}}


def options(name, record):
    return narrow(name) | {
        "train_dataloader": RESIZE,
        "val_dataloader": RESIZE,
        "train_dataloader.dataset.filter_cfg": None,
        "train_dataloader.dataset.split": "train",
        "val_dataloader.dataset.split": "val",
        "val_cfg.tile": None,
        "default_hooks": {"visualization": None, "checkpoint": {"interval": 2}},
        "custom_imports.imports": ["runs.probes"],
        "custom_hooks": [{"type": "EMAHook"}, {"type": "Record", "path": str(record)}],
    }


def train(name, folder, run, **more):
    settings = options(name, folder / f"{name}.{run}")
    toolbox.train(name, folder / "data", folder / name / run, iters=4, batch_size=2, cfg_options=settings, **more)


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(LITE, id="lite"),
        pytest.param([name for name in DETECTORS if name not in LITE], id="full", marks=pytest.mark.long),
    ],
)
def test_every_config_trains_on_two_processes_when_one_has_no_objects_and_resumes_exactly(names, tmp_path):
    data = write_scenes(tmp_path / "data", {"train": 2, "val": 1}, size=(96, 64))
    labels = json.loads((path := data / "annotations/instances_train.json").read_text())
    first_image = [each for each in labels["annotations"] if each["image_id"] == labels["images"][0]["id"]]
    for each in first_image:
        x, y, width, height = each["bbox"]
        each |= {"segmentation": [[x, y, x + width, y, x, y + height]], "keypoints": [x + 1, y + 1, 2]}
    path.write_text(json.dumps(labels | {"annotations": first_image}))
    ports = ",".join(str(free_port()) for _ in range(2 * len(names)))
    group = {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": "2"}
    ranks = [start(tmp_path, ports, *names, script=__file__, env=group | {"RANK": str(rank)}) for rank in range(2)]
    finish(*ranks, timeout=900)

    for name in names:
        steps = zip(*(recorded(tmp_path / f"{name}.whole", rank) for rank in range(2)), strict=True)
        assert [sorted(line["objects"] > 0 for line in step) for step in steps] == [[False, True]] * 4
        assert [line["iter"] for line in recorded(tmp_path / f"{name}.resumed")] == [2, 3]
        assert_identical(stored(tmp_path / name / "resumed"), stored(tmp_path / name / "whole"), name)

    # Proposals are sampled from each image's own seed, so one process learns from the same ones.
    name = next(name for name in names if "r2cnn" in name)
    train(name, tmp_path, "alone")
    alone, together = (recorded(tmp_path / f"{name}.{run}")[0]["losses"] for run in ("alone", "whole"))
    assert alone == pytest.approx(together, rel=1e-3)


if __name__ == "__main__":
    folder, ports = Path(sys.argv[1]), sys.argv[2].split(",")
    for name in sys.argv[3:]:
        os.environ["MASTER_PORT"] = ports.pop()
        train(name, folder, "whole", launcher="pytorch")
        if os.environ["RANK"] == "0":
            (folder / name / "resumed").mkdir()
            for file in ("iter_2.pth", "config.py"):
                shutil.copy(folder / name / "whole" / file, folder / name / "resumed")
        os.environ["MASTER_PORT"] = ports.pop()
        train(name, folder, "resumed", launcher="pytorch", resume=True)
