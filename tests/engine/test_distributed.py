import json
import signal
import sys

import pytest
from runs import TINY, as_flags, finish, probes, recorded, start_ranks, stored  # noqa: F401

import toolbox
from toolbox.data.synthetic import write_scenes
from toolbox.engine.launch import slurm_environment
from toolbox.errors import InputError


def recording(path, *hooks):
    return {"custom_hooks": [{"type": "Record", "path": str(path)}, *hooks]}


def assert_same_losses(a, b):
    assert [line["iter"] for line in a] == [line["iter"] for line in b]
    for ours, theirs in zip(a, b, strict=True):
        assert ours["losses"] == pytest.approx(theirs["losses"], rel=1e-3, abs=1e-6)
        assert ours["lr"] == theirs["lr"]


def pixels_of_all_ranks(path, ranks):
    lines = zip(*(recorded(path, rank) for rank in range(ranks)), strict=True)
    return [sorted(pixels for line in step for pixels in line["pixels"]) for step in lines]


def test_two_nodes_with_no_shared_disk_accumulate_and_resume_as_one_process(scenes, tmp_path):
    alone = {"max_batch_per_device": 2, **recording(tmp_path / "one")}
    expected = toolbox.train(TINY, scenes, tmp_path / "alone", cfg_options=alone)
    nodes = [tmp_path / "node0", tmp_path / "node1"]
    for node in nodes:
        node.mkdir()

    def launch(*hooks):
        flags = as_flags({"max_batch_per_device": 1, **recording(tmp_path / "two", *hooks)})
        return start_ranks(
            2, TINY, "--data", scenes, "--work-dir", "run", "--resume", *flags, folders=nodes, slurm=True
        )

    # Only rank 1 is signalled, and both stop at the same step.
    for _, errors in finish(*launch({"type": "Disturb", "at": 4, "signal": "SIGTERM", "rank": 1}), status=1):
        assert "Stopped by SIGTERM. Iteration 5 is saved" in errors
    (first, _), (second, _) = finish(*launch())

    assert_same_losses(recorded(tmp_path / "two"), recorded(tmp_path / "one"))
    assert pixels_of_all_ranks(tmp_path / "two", 2) == pixels_of_all_ranks(tmp_path / "one", 1)
    assert json.loads((nodes[0] / "run/metrics.json").read_text())["mAP"] == pytest.approx(
        expected.metrics["mAP"], abs=1e-3
    )
    assert list(nodes[1].iterdir()) == []
    assert "mAP" in first and second == ""


def test_fcos_lite_as_shipped_gives_the_same_losses_on_one_process_and_two(scenes, tmp_path):
    quiet = {"default_hooks.visualization": None, "val_cfg.max_samples": 1}
    toolbox.train("fcos_lite", scenes, tmp_path / "a", iters=3, cfg_options=quiet | recording(tmp_path / "one"))
    flags = as_flags(quiet | recording(tmp_path / "two") | {"custom_imports.imports": ["runs.probes"]})
    finish(*start_ranks(2, "fcos_lite", "--data", scenes, "--work-dir", tmp_path / "b", "--iters", 3, *flags))
    assert_same_losses(recorded(tmp_path / "two"), recorded(tmp_path / "one"))


def test_a_killed_rank_ends_the_job_and_one_process_resumes_it_on_the_same_samples(scenes, tmp_path):
    toolbox.train(TINY, scenes, tmp_path / "alone", cfg_options=recording(tmp_path / "one"))
    flags = as_flags(recording(tmp_path / "two", {"type": "Disturb", "at": 7, "signal": "SIGKILL", "rank": 1}))
    survivor, victim = start_ranks(2, TINY, "--data", scenes, "--work-dir", tmp_path / "run", *flags)
    finish(victim, status=-signal.SIGKILL)
    ((_, errors),) = finish(survivor, status=1)
    assert "error: Rank 0 lost contact with another process" in errors

    toolbox.train(TINY, scenes, tmp_path / "run", resume=True, cfg_options=recording(tmp_path / "rest"))
    assert pixels_of_all_ranks(tmp_path / "rest", 1) == pixels_of_all_ranks(tmp_path / "one", 1)[6:]
    assert_same_losses(recorded(tmp_path / "rest"), recorded(tmp_path / "one")[6:])


def test_a_hung_rank_ends_the_job_after_the_timeout(scenes, tmp_path):
    options = {"custom_hooks": [{"type": "Disturb", "at": 2, "signal": "SIGSTOP", "rank": 1}]}
    flags = as_flags(options | {"env_cfg.dist_cfg.timeout": 10})
    survivor, frozen = start_ranks(2, TINY, "--data", scenes, "--work-dir", tmp_path, *flags)
    try:
        assert "lost contact" in finish(survivor, status=1)[0][1]
    finally:
        frozen.kill()
        frozen.communicate()


@pytest.mark.skipif(sys.platform != "linux", reason="threads are listed in /proc")
@pytest.mark.parametrize(
    ("disturbance", "options", "status"),
    [
        (None, {}, 0),
        ("SIGTERM", {}, 1),
        ("SIGKILL", {}, 1),
        (None, {"load_from": "absent.pth"}, 2),
    ],
    ids=["finished", "stopped", "peer lost", "bad input"],
)
def test_no_thread_of_the_process_group_outlives_a_run(scenes, tmp_path, disturbance, options, status):
    """One that frees a tensor while Python exits aborts the process."""
    hooks = [{"type": "ThreadsLeft", "path": str(tmp_path / "threads")}]
    hooks += [{"type": "Disturb", "at": 1, "signal": disturbance, "rank": 1}] if disturbance else []
    flags = as_flags({"custom_hooks": hooks, "default_hooks.visualization": None} | options)
    first, second = start_ranks(2, TINY, "--data", scenes, "--work-dir", tmp_path / "run", "--iters", 4, *flags)
    finish(first, status=status)
    finish(second, status=None)
    (names,) = recorded(tmp_path / "threads")
    assert names and not [name for name in names if "gloo" in name or "tcpstore" in name]


def test_empty_images_frozen_stages_and_an_idle_process_change_nothing(tmp_path):
    data = write_scenes(tmp_path / "data", {"train": 4, "val": 5}, size=(80, 64))
    labels = json.loads((path := data / "annotations/instances_train.json").read_text())
    path.write_text(json.dumps(labels | {"annotations": labels["annotations"][:1]}))  # one object in all
    options = {"model.backbone.frozen_stages": 1, "model.test_cfg.score_thr": 0.0, "global_batch_size": 2}

    toolbox.train(TINY, data, tmp_path / "alone", cfg_options=options | recording(tmp_path / "one"))
    flags = as_flags(options | recording(tmp_path / "three"))
    finish(*start_ranks(3, TINY, "--data", data, "--work-dir", tmp_path / "run", *flags))

    assert {line["objects"] for line in recorded(tmp_path / "one")} == {0, 1}
    assert_same_losses(recorded(tmp_path / "three"), recorded(tmp_path / "one"))


@pytest.mark.parametrize(("processes", "images"), [(2, 5), (3, 5), (2, 1)])
def test_validation_gives_the_same_metrics_on_any_number_of_processes(scenes, trained, tmp_path, processes, images):
    frozen = {"optim_wrapper.optimizer.lr": 0.0, "val_cfg.max_samples": images}
    arguments = [
        "--data",
        scenes,
        "--work-dir",
        tmp_path / "many",
        "--iters",
        1,
        "--load-from",
        trained.checkpoint,
    ]
    running = start_ranks(processes, TINY, *arguments, *as_flags(frozen))
    expected = toolbox.train(TINY, scenes, tmp_path / "one", iters=1, load_from=trained.checkpoint, cfg_options=frozen)
    finish(*running)
    assert expected.metrics["AP50"] > 0
    assert json.loads((tmp_path / "many/metrics.json").read_text()) == expected.metrics
    losses = [stored(tmp_path / name)["training"]["history"]["val/loss"][0][1] for name in ("many", "one")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("gpu[03-06,09],big1", "gpu03"),
        ("big1,gpu[1-2]", "big1"),
        ("r[2-3]n[07,11]", "r2n07"),
        ("solo", "solo"),
    ],
)
def test_slurm_meets_at_the_first_node(nodes, first):
    slurm = {"SLURM_PROCID": "5", "SLURM_NTASKS": "8", "SLURM_LOCALID": "1", "SLURM_JOB_NODELIST": nodes}
    found = slurm_environment(slurm | {"SLURM_STEP_TASKS_PER_NODE": "4(x2)"})
    assert [found[name] for name in ("MASTER_ADDR", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")] == [
        first,
        "5",
        "1",
        "4",
    ]


@pytest.mark.parametrize(("launcher", "advice"), [("pytorch", "torchrun"), ("slurm", "srun")])
def test_a_launcher_that_did_not_start_the_process_is_named(scenes, tmp_path, launcher, advice):
    with pytest.raises(InputError, match=advice):
        toolbox.train(TINY, scenes, tmp_path, launcher=launcher)
