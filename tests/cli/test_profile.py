"""The clock here is a fake that only planted delays move, so no test depends on the machine's speed."""

import json
from types import SimpleNamespace

import pytest
import torch
from configs.narrow import narrow
from runs import TINY, as_flags

from toolbox.data.transforms import Transform
from toolbox.engine import profiling
from toolbox.models.losses import L1Loss
from toolbox.models.necks import FPN
from toolbox.registry import LOSSES, NECKS, TRANSFORMS

CLOCK = SimpleNamespace(now=0.0, perf_counter=lambda: CLOCK.now)


def delayed(value, forward, backward):
    def wait(seconds):
        CLOCK.now += seconds

    wait(forward)
    value.register_hook(lambda _: wait(backward))
    return value


class SlowRead(Transform):
    def __call__(self, sample, rng):
        CLOCK.now += 0.5
        return sample


class SlowNeck(FPN):
    def forward(self, maps):
        first, *rest = super().forward(maps)
        return delayed(first, 20, 300), *rest


class SlowLoss(L1Loss):
    def forward(self, predicted, target):
        return delayed(super().forward(predicted, target), 4000, 50_000)


def test_each_delay_lands_in_its_own_phase(tbx, scenes, monkeypatch):
    for registry, part in ((TRANSFORMS, SlowRead), (NECKS, SlowNeck), (LOSSES, SlowLoss)):
        if registry.get(part.__name__) is None:
            registry.register_module(module=part)
    monkeypatch.setattr(profiling, "time", CLOCK)
    options = {
        "model.neck.type": "SlowNeck",
        "model.head.loss_bbox": {"_delete_": True, "type": "SlowLoss"},
        "train_dataloader": {"num_workers": 0, "dataset": {"pipeline": [{"type": "SlowRead"}]}},
    }
    command = "profile", TINY, "--data", scenes, "--iters", 2, "--batch-size", 2, *as_flags(options)
    result = json.loads(tbx(*command, "--json")[1])
    assert result["phase_seconds"] == {"data": 1, "forward": 20, "loss": 54_000, "backward": 300, "optimizer": 0}
    assert (result["step_seconds"], result["bottleneck"]) == (54_321, "loss")
    assert "The bottleneck is assignment and loss." in tbx(*command)[1]


@pytest.mark.parametrize("name", ["rotated_rtmdet_lite", "faster_rcnn_lite"])
def test_without_data_it_generates_scenes_and_writes_nothing(name, tbx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output, log = tbx(
        "profile", name, "--objects", 7, "--iters", 1, "--batch-size", 1, "--json", *as_flags(narrow(name))
    )
    assert status == 0 and "24 images, 168 objects" in log
    result = json.loads(output)
    assert all(seconds > 0 for seconds in result["phase_seconds"].values())
    assert result["peak_memory_bytes"] > 10**7 and (torch.cuda.is_available() or result["convolution_share"] > 0)
    assert not list(tmp_path.iterdir())


def test_objects_and_data_exclude_each_other(tbx, scenes):
    status, _, log = tbx("profile", TINY, "--data", scenes, "--objects", 5)
    assert status == 2 and "--objects" in log
