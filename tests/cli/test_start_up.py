"""What a command waits for before it works: its imports, and its checkpoint."""

import subprocess
import sys

import pytest
import torch
from runs import TINY

import toolbox
from toolbox import storage
from toolbox.config import load_config
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import serialise

SLOW = ("torch", "numba", "torchvision", "timm", "torch._dynamo", "mmengine.model", "mmengine.runner")
PROGRAM = f"""import sys, toolbox.cli
assert toolbox.cli.main(sys.argv[1:]) == 0
print("imported:", *(name for name in {SLOW} if name in sys.modules))"""


def slow_imports(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *map(str, arguments)], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.rpartition("imported:")[2].split()


@pytest.mark.parametrize(
    "words",
    [
        "data check DATA",
        "data convert DATA out --to voc",
        "data convert DATA out --to yolo",
        "data tile DATA out --size 48 --overlap 8",
        "eval DATA results.json",
        "list configs",
    ],
)
def test_commands_without_a_model_do_without_pytorch(words, scenes, tmp_path):
    name = min(scenes.rglob("val*.jpg")).name
    (tmp_path / "results.json").write_text(
        f'[{{"file_name": "{name}", "category_id": 1, "bbox": [1, 2, 30, 30], "score": 0.01}}]'
    )
    assert slow_imports(*(scenes if word == "DATA" else word for word in words.split()), cwd=tmp_path) == []


def test_a_prediction_imports_no_more_than_pytorch(scenes, tmp_path):
    builder, facts = Builder(load_config("rtmdet_nano")), {"classes": ["a", "b"]}
    weights = builder.model(facts).state_dict()
    weights["head.rtm_cls.2.bias"] += 6  # so that there are boxes to suppress
    sections = {"state_dict": weights, "config": load_config("rtmdet_nano"), "facts": facts, "meta": {}}
    (tmp_path / "a.pth").write_bytes(serialise({"format_version": 1, **sections}))
    options = "--cfg-options", "val_dataloader.dataset.pipeline=[]"
    assert slow_imports("predict", "a.pth", min(scenes.rglob("*.jpg")), *options, cwd=tmp_path) == ["torch"]
    assert '"box"' in (tmp_path / "predictions/predictions.jsonl").read_text()


def test_the_checkpoint_that_a_run_starts_from_is_read_once(trained, scenes, tmp_path, monkeypatch):
    loads, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *given, **options: loads.append(1) or load(*given, **options))
    toolbox.train(TINY, scenes, tmp_path, iters=1, load_from=trained.checkpoint)
    assert len(loads) == 1


def test_a_file_is_hashed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    (file := tmp_path / "a").write_bytes(b"abc")
    assert storage.sha256(file).startswith("ba7816bf")
    with monkeypatch.context() as patch:
        patch.setattr("hashlib.file_digest", None)
        assert storage.sha256(file).startswith("ba7816bf")
    file.write_bytes(b"")
    assert storage.sha256(file).startswith("e3b0c442")
