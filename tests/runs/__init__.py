"""Starting, watching and comparing short training runs."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import torch

TINY = str(Path(__file__).with_name("tiny.py"))
# Everything that makes resuming hard, at once: live batch norm, dropout and accumulation.
HARD = {
    "model.backbone.norm_cfg": {"_delete_": True, "type": "BN"},
    "model.backbone.norm_eval": False,
    "model.neck.type": "DropoutFPN",
    "max_batch_per_device": 1,
    "train_cfg.val_interval": 5,
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_flags(options):
    return ["--cfg-options", *(f"{key}={value!r}" for key, value in options.items())] if options else []


def start(*arguments, env=None, script=None, **popen):
    """`tbx`, or a script, in a process group of its own, on one thread."""
    paths = os.pathsep.join([str(Path(__file__).parents[1]), str(Path(__file__).parents[2])])
    return subprocess.Popen(
        [sys.executable, *([script] if script else ["-m", "toolbox"]), *map(str, arguments)],
        env={
            **os.environ,
            "PYTHONPATH": paths,
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
            **(env or {}),
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **popen,
    )


def start_ranks(count, *arguments, folders=None, slurm=False):
    """One `tbx train` for each rank, on loopback. With `folders`, each starts in its own, as on separate nodes."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    rank_key, size_key = ("SLURM_PROCID", "SLURM_NTASKS") if slurm else ("RANK", "WORLD_SIZE")
    return [
        start(
            *("train", *arguments, "--launcher", "slurm" if slurm else "pytorch"),
            env={**shared, rank_key: str(rank), size_key: str(count)},
            cwd=folders and folders[rank],
        )
        for rank in range(count)
    ]


def finish(*processes, status=0, timeout=240):
    """Wait for all, check their exit status, and return each one's output and error output."""
    try:
        outputs = [process.communicate(timeout=timeout) for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, (_, errors) in zip(processes, outputs, strict=True):
        assert status is None or process.returncode == status, errors
        assert "Traceback" not in errors, errors
    return outputs


def wait_for(condition, *processes):
    deadline = time.monotonic() + 180
    while not condition():
        for process in processes:
            assert process.poll() is None or condition(), process.communicate()[1]
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def recorded(path, rank=0):
    return [json.loads(line) for line in Path(f"{path}.{rank}").read_text().splitlines()]


def stored(folder, name="last.pth"):
    return torch.load(Path(folder, name), weights_only=True)


def assert_identical(a, b, place="checkpoint"):
    """Bit for bit, apart from the config, which names folders and worker counts."""
    if isinstance(a, dict):
        assert a.keys() == b.keys(), place
        for key in a.keys() - {"config"}:
            assert_identical(a[key], b[key], f"{place}.{key}")
    else:
        assert torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b, place
