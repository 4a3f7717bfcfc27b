import json
import logging
import os
import random
import shutil
import signal
import time
from contextlib import suppress

import pytest
import torch
from runs import (
    HARD,
    TINY,
    as_flags,
    assert_identical,
    finish,
    recorded,
    start,
    start_ranks,
    stored,
    wait_for,
)
from runs.probes import Call, CountReads, Crash

import toolbox
from toolbox.errors import InputError, ToolboxError

EMA = {"type": "EMAHook"}


def train(scenes, folder, *hooks, options=None, **arguments):
    options = HARD | {"custom_hooks": [EMA, *hooks]} | (options or {})
    return toolbox.train(TINY, scenes, folder, cfg_options=options, **arguments)


def crash(scenes, folder, at, **arguments):
    with pytest.raises(Crash):
        train(scenes, folder, {"type": "Disturb", "at": at}, **arguments)


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(scenes, folder)
    return folder


def assert_same_run(a, b):
    for name in ("last.pth", "best.pth"):
        assert_identical(stored(a, name), stored(b, name))
    assert (a / "metrics.json").read_text() == (b / "metrics.json").read_text()


def test_stopping_in_warm_up_and_after_a_decay_then_moving_the_folder_changes_nothing(scenes, unbroken, tmp_path):
    crash(scenes, tmp_path / "a", at=3, options={"train_dataloader.num_workers": 2})
    crash(scenes, tmp_path / "a", at=11, resume=True)
    (tmp_path / "a").rename(tmp_path / "b")
    train(scenes, tmp_path / "b", resume=True)
    assert_same_run(tmp_path / "b", unbroken)


def test_another_seed_gives_another_run_and_an_unset_one_is_stored(scenes, unbroken, tmp_path):
    crash(scenes, tmp_path / "a", at=7, options={"randomness.seed": None})
    train(scenes, tmp_path / "a", resume=True, options={"randomness.seed": None})
    train(scenes, tmp_path / "b", seed=stored(tmp_path / "a")["meta"]["seed"])
    assert_same_run(tmp_path / "a", tmp_path / "b")
    with pytest.raises(AssertionError):
        assert_identical(stored(tmp_path / "a")["state_dict"], stored(unbroken)["state_dict"])


def test_the_stored_config_runs_again_as_it_is(unbroken, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toolbox.train(unbroken / "config.py", work_dir="again")
    assert_same_run(tmp_path / "again", unbroken)


def test_resuming_a_finished_run_changes_nothing(scenes, unbroken, tmp_path):
    copy = shutil.copytree(unbroken, tmp_path / "copy")
    result = toolbox.train(copy / "config.py", resume=True)
    assert (result.work_dir, result.metrics) == (
        str(copy),
        json.loads((unbroken / "metrics.json").read_text()),
    )
    assert_same_run(copy, unbroken)


def test_resuming_a_copy_follows_a_changed_schedule_and_leaves_the_original_alone(scenes, unbroken, tmp_path, caplog):
    before = {file.name: file.read_bytes() for file in unbroken.glob("*.pth")}
    copy = shutil.copytree(unbroken, tmp_path / "copy")
    train(scenes, copy, {"type": "Record", "path": tmp_path / "log"}, resume=True, iters=20)
    assert [line["lr"] for line in recorded(tmp_path / "log")] == pytest.approx([5e-3] * 3 + [5e-4] * 5)
    assert "train_cfg.max_iters: 12 -> 20" in caplog.text
    assert {file.name: file.read_bytes() for file in unbroken.glob("*.pth")} == before


def test_a_newer_checkpoint_beats_load_from(scenes, unbroken, trained, tmp_path):
    crash(scenes, tmp_path / "run", at=7)
    train(scenes, tmp_path / "run", resume=True, load_from=trained.checkpoint)
    assert_same_run(tmp_path / "run", unbroken)


def test_resuming_at_iteration_100000_reads_no_past_sample(scenes, unbroken, tmp_path):
    checkpoint = stored(unbroken)
    checkpoint["meta"]["iter"] = checkpoint["training"]["validated_at"] = 100_000
    torch.save(checkpoint, tmp_path / "last.pth")
    CountReads.reads = 0
    options = {"train_dataloader.dataset.pipeline": [{"type": "CountReads"}], "train_cfg.max_iters": 100_002}
    train(scenes, tmp_path, resume=True, options=options)
    assert (CountReads.reads, stored(tmp_path)["meta"]["iter"]) == (2 * 4, 100_002)


def test_resume_with_nothing_to_resume_starts_afresh_and_says_so(scenes, unbroken, tmp_path, caplog):
    train(scenes, tmp_path, resume=True)
    assert "nothing to resume" in caplog.text
    assert_same_run(tmp_path, unbroken)


def flip_a_bit(content):
    return content[:20000] + bytes([content[20000] ^ 1]) + content[20001:]


@pytest.mark.parametrize("damage", [lambda content: content[:20000], lambda content: b"", flip_a_bit])
def test_a_damaged_checkpoint_gives_way_to_the_last_good_one(scenes, unbroken, tmp_path, caplog, damage):
    crash(scenes, tmp_path, at=9)
    for name in ("last.pth", "iter_9.pth"):
        (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    train(scenes, tmp_path, resume=True)
    assert "last.pth: it is cut short, damaged" in caplog.text
    assert "iter_6.pth at iteration 6" in caplog.text
    assert_same_run(tmp_path, unbroken)


def test_a_run_with_only_damaged_checkpoints_is_not_started_over(scenes, tmp_path):
    (tmp_path / "last.pth").write_bytes(b"PK")
    with pytest.raises(InputError, match="none of its checkpoints can be resumed"):
        train(scenes, tmp_path, resume=True)
    assert (tmp_path / "last.pth").read_bytes() == b"PK"


def test_a_full_disk_is_reported_and_costs_no_checkpoint(scenes, unbroken, tmp_path):
    resource = pytest.importorskip("resource")
    crash(scenes, tmp_path, at=7)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        logging.disable()  # pytest's own capture files fall under the limit too
        with pytest.raises(ToolboxError, match=r"last.pth: could not be written \(File too large\).*--resume"):
            train(scenes, tmp_path, resume=True)
    finally:
        logging.disable(logging.NOTSET)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert stored(tmp_path)["meta"]["iter"] == 6
    assert not list(tmp_path.glob(".*.partial"))
    train(scenes, tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_and_stops(scenes, unbroken, tmp_path, name):
    handler = signal.getsignal(getattr(signal, name))
    with pytest.raises(ToolboxError, match=f"Stopped by {name}. Iteration 7 is saved"):
        train(scenes, tmp_path, {"type": "Disturb", "at": 6, "signal": name})
    assert signal.getsignal(getattr(signal, name)) is handler
    # The signal comes just before a validation, which is left to the resumed run.
    with pytest.raises(ToolboxError, match="Iteration 10 is saved"):
        train(scenes, tmp_path, {"type": "Disturb", "at": 9, "signal": name}, resume=True)
    train(scenes, tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


def test_ctrl_c_reaches_the_workers_too_and_the_run_still_saves(scenes, tmp_path):
    options = {"train_dataloader.num_workers": 2, "default_hooks.checkpoint.interval": 5}
    process = start("train", TINY, "--data", scenes, "--work-dir", tmp_path, "--iters", 100_000, *as_flags(options))
    wait_for((tmp_path / "last.pth").exists, process)
    os.killpg(process.pid, signal.SIGINT)
    ((_, errors),) = finish(process, status=1)
    assert f"Stopped by SIGINT. Iteration {stored(tmp_path)['meta']['iter']} is saved" in errors


@pytest.mark.parametrize(
    ("processes", "kills"),
    [
        (1, 2),
        pytest.param(1, 20, marks=pytest.mark.long),
        pytest.param(2, 20, marks=pytest.mark.long),
    ],
)
def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(scenes, tmp_path, processes, kills):
    rng = random.Random(processes)

    def launch(folder, workers):
        options = HARD | {"train_dataloader.num_workers": workers, "default_hooks.checkpoint.interval": 2}
        arguments = [TINY, "--data", scenes, "--work-dir", folder, "--iters", 10 * kills + 10, "--resume"]
        arguments += as_flags(options)
        return start_ranks(processes, *arguments) if processes > 1 else [start("train", *arguments)]

    finish(*launch(tmp_path / "unbroken", workers=0))
    folder, during_writes = tmp_path / "0", 0
    for kill in range(kills):
        known = set(folder.glob("iter_*.pth"))
        running = launch(folder, workers=kill % 3)
        wait_for(lambda: set(folder.glob("iter_*.pth")) - known, *running)  # noqa: B023
        if kill % 2:
            time.sleep(rng.uniform(0, 0.25))
        else:  # as soon as a checkpoint is being written
            deadline = time.monotonic() + 2
            while not any(".pth." in name for name in os.listdir(folder)) and time.monotonic() < deadline:
                pass
        for process in running:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        finish(*running, status=None)
        during_writes += bool(list(folder.glob(".*.pth.*.partial")))
        folder = folder.rename(tmp_path / str(kill + 1))
    finish(*launch(folder, workers=1))
    print(f"{processes} processes: {kills} kills, {during_writes} of them during a checkpoint write")
    assert_same_run(folder, tmp_path / "unbroken")


def test_a_best_checkpoint_left_on_its_own_is_kept(scenes, unbroken, tmp_path):
    shutil.copy(unbroken / "best.pth", tmp_path)
    with pytest.raises(InputError, match="would replace best.pth"):
        train(scenes, tmp_path, resume=True, iters=1)
    shutil.copy(unbroken / "run.json", tmp_path)  # which shows that the folder is a run's
    train(scenes, tmp_path, resume=True, iters=1)
    assert [file.read_bytes() for file in tmp_path.glob("best_before_*.pth")] == [(unbroken / "best.pth").read_bytes()]


def shifted(scenes, folder):
    """A copy whose validation boxes lie elsewhere."""
    file = shutil.copytree(scenes, folder) / "annotations/instances_val.json"
    labels = json.loads(file.read_text())
    for each in labels["annotations"]:
        each["bbox"][0] += each["bbox"][2] / 3
    file.write_text(json.dumps(labels))
    return folder


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_finished_run_is_scored_again_on_changed_labels(scenes, trained, tmp_path, has_digests):
    run, data = shutil.copytree(trained.work_dir, tmp_path / "run"), shifted(scenes, tmp_path / "data")
    if not has_digests:
        last = stored(run)
        del last["facts"]["digests"], last["facts"]["seen"]
        torch.save(last, run / "last.pth")
    result = toolbox.train(run / "config.py", data, resume=True)
    assert result.metrics == toolbox.evaluate(trained.checkpoint, data) != trained.metrics
    assert json.loads((run / "metrics.json").read_text()) == result.metrics
    assert stored(run)["training"]["history"]["val/mAP"] == [(60, result.metrics["mAP"])]


@pytest.mark.parametrize("spoilt", ["best.pth", "last.pth"])
def test_the_best_model_is_the_best_on_the_present_labels_and_the_earlier_one_is_kept(
    scenes, trained, tmp_path, spoilt
):
    run, data = shutil.copytree(trained.work_dir, tmp_path / "run"), shifted(scenes, tmp_path / "data")
    for name in ("best.pth", "last.pth"):
        content = stored(run, name)
        if name == spoilt:
            content["state_dict"] = {key: value * 0 for key, value in content["state_dict"].items()}
            content.get("training", {}).pop("state_dict", None)
        if name == "last.pth":
            content["training"]["best"]["best"] = float(spoilt == "best.pth")
        torch.save(content, run / name)
    earlier = (run / "best.pth").read_bytes()
    toolbox.train(run / "config.py", data, resume=True)
    good = toolbox.evaluate(trained.checkpoint, data)["mAP"]
    assert toolbox.evaluate(run / "best.pth", data)["mAP"] == stored(run)["training"]["best"]["best"] == good > 0
    assert [file.read_bytes() for file in run.glob("best_before_*")] == [earlier]


def test_a_run_that_stopped_early_goes_on_when_its_labels_change(scenes, tmp_path):
    hook = {"type": "EarlyStoppingHook", "patience": 2, "min_delta": 1}
    arguments = {"options": {"train_cfg.val_interval": 1}, "resume": True}
    stops = []
    for data in (scenes, scenes, shifted(scenes, tmp_path / "data")):
        train(data, tmp_path / "run", hook, **arguments)
        stops.append(stored(tmp_path / "run")["meta"]["iter"])
    assert stops == [3, 3, 4]


def test_a_refused_resume_leaves_the_stored_config_alone(scenes, unbroken, tmp_path):
    copy = shutil.copytree(unbroken, tmp_path / "copy")
    with pytest.raises(InputError, match="the run to resume used AdamW"):
        train(scenes, copy, resume=True, options={"optim_wrapper.optimizer.type": "SGD"})
    assert (copy / "config.py").read_text() == (unbroken / "config.py").read_text()


def test_a_hook_that_saves_inside_an_iteration_leaves_an_exact_checkpoint(scenes, unbroken, tmp_path):
    Call.action = lambda runner: runner.iter == 6 and runner.save_checkpoint(runner.work_dir, "mine.pth")
    with pytest.raises(Crash):
        train(scenes, tmp_path, {"type": "Call"}, {"type": "Disturb", "at": 8})
    assert stored(tmp_path, "mine.pth")["meta"]["iter"] == stored(tmp_path)["meta"]["iter"] == 7
    train(scenes, tmp_path, resume=True)
    assert_same_run(tmp_path, unbroken)


def test_a_worker_without_shared_memory_gives_an_error_and_no_hang(scenes, tmp_path):
    options = {"train_dataloader.num_workers": 1, "train_dataloader.dataset.pipeline": [{"type": "NoSharedMemory"}]}
    with pytest.raises(ToolboxError, match="Enlarge /dev/shm"):
        train(scenes, tmp_path, options=options)
