"""Joins the processes that torchrun or Slurm started into one group."""

import gc
import os
import re
import socket
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import psutil
import torch
import torch.distributed as dist

from toolbox.arguments import require
from toolbox.engine.collectives import from_everyone
from toolbox.engine.hardware import choose_device
from toolbox.engine.interruption import end_with_torchrun
from toolbox.errors import InputError, ToolboxError, one_line

LOOPBACK = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class GroupSettings:
    """`env_cfg.dist_cfg`. `timeout` is how many seconds a process waits for a silent peer."""

    timeout: float = 900
    backend: Literal["auto", "nccl", "gloo"] = "auto"

    def __post_init__(self) -> None:
        require(self.timeout > 0, "timeout is above 0")


@contextmanager
def process_group(launcher: str, device_name: str | None, settings: GroupSettings) -> Iterator[torch.device]:
    """Yields this process's device. Losing a peer inside the block raises a `ToolboxError`."""
    if launcher == "none":
        if "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1:
            raise InputError("torchrun started several processes. Add --launcher pytorch, so that they train together.")
        yield choose_device(device_name)
        return
    if launcher == "slurm":
        os.environ.update(slurm_environment(dict(os.environ)))
    missing = [name for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]
    if missing:
        raise InputError(f"--launcher pytorch: {missing[0]} is not set. Start the command with torchrun.")
    end_with_torchrun()
    device, joined, finished = choose_device(device_name, in_group=True), False, False
    try:
        _join(device, settings)
        joined = True
        yield device
        finished = True
    except RuntimeError as error:
        is_contact = isinstance(error, dist.DistError) or re.search("gloo|NCCL", str(error), re.IGNORECASE)
        if isinstance(error, torch.OutOfMemoryError) or not is_contact:
            raise
        traceback.clear_frames(error.__traceback__)  # they hold the group
        cause = re.sub(r"^\[.*?\] *", "", one_line(error)).partition(". ")[0]
        if not joined:
            raise ToolboxError(
                f"Rank {os.environ['RANK']} could not join the others at {os.environ['MASTER_ADDR']}:"
                f"{os.environ['MASTER_PORT']} ({cause}). Check that all have started, and can reach that address."
            ) from error
        raise ToolboxError(
            f"Rank {os.environ['RANK']} lost contact with another process ({cause}), which has died or hung."
            " Its own output may say why. Continue from the last checkpoint with --resume."
        ) from error
    finally:
        if dist.is_initialized():
            _leave(finished)


def slurm_environment(env: dict[str, str]) -> dict[str, str]:
    """The variables that torchrun would set, from those that srun does."""
    if "SLURM_PROCID" not in env or "SLURM_NTASKS" not in env:
        raise InputError("--launcher slurm: SLURM_PROCID is not set. Start the command with srun.")
    nodes = next(filter(None, map(env.get, ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"))), "")
    first_node = re.sub(r"\[(\w+)[^\]]*\]", r"\1", nodes).partition(",")[0]  # gpu[03-06,09],big1 -> gpu03
    if not (first_node or env.get("MASTER_ADDR")):
        raise InputError("--launcher slurm: SLURM_JOB_NODELIST is not set. Set MASTER_ADDR to the first node.")
    per_node = re.match(r"\d+", env.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": env["SLURM_NTASKS"],
        "LOCAL_RANK": env.get("SLURM_LOCALID", "0"),
        "LOCAL_WORLD_SIZE": per_node[0] if per_node else "1",
        "MASTER_ADDR": env.get("MASTER_ADDR", first_node),
        # Jobs that share a node need different ports.
        "MASTER_PORT": env.get("MASTER_PORT", str(20000 + int(env.get("SLURM_JOB_ID", 0)) % 10000)),
    }


def _join(device: torch.device, settings: GroupSettings) -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    timeout = timedelta(seconds=settings.timeout)
    store: dist.Store | None = None
    with_nccl = device.type == "cuda" and settings.backend != "gloo" and dist.is_nccl_available()
    if settings.backend == "nccl" and not with_nccl:
        lack = "this build of PyTorch has none, as on Windows" if device.type == "cuda" else "the device is not a GPU"
        raise InputError(f"env_cfg.dist_cfg.backend: it is nccl, but {lack}. Set it to auto.")
    if address in LOOPBACK and sys.platform == "linux":  # a job on one machine need not listen to the network
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
            try:
                listener = socket.create_server((LOOPBACK[0], port)).detach() if rank == 0 else None
            except OSError as error:
                raise InputError(f"MASTER_PORT {port}: {one_line(error)}. Choose another.") from error
            store = dist.TCPStore(LOOPBACK[0], port, size, rank == 0, timeout, master_listen_fd=listener)
    elif sys.platform == "linux" and "GLOO_SOCKET_IFNAME" not in os.environ:
        store = next(dist.rendezvous("env://", rank, size, timeout=timeout))[0]
        store = dist.PrefixStore(f"attempt{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        if interface := shared_interface(store, rank, size, address):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
    # gloo stays beside NCCL, so that processes can agree on things without waiting for their GPUs.
    backend = "cpu:gloo,cuda:nccl" if with_nccl else "gloo"
    dist.init_process_group(backend, timeout=timeout, store=store, rank=rank, world_size=size)
    if with_nccl or settings.backend == "auto":
        gpu = (socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)) if with_nccl else None
        check_own_gpus(from_everyone(gpu))


def check_own_gpus(gpus: Sequence[tuple[str, str] | None]) -> None:
    """`gpus` has each rank's machine and GPU, or None where it does not use NCCL."""
    if any(gpus) and not all(gpus):
        raise InputError(f"Rank {gpus.index(None)} has no usable GPU, and others have. Give all one, or --device cpu.")
    for rank, gpu in enumerate(gpus):
        if gpu and (first := gpus.index(gpu)) != rank:
            raise InputError(
                f"Ranks {first} and {rank} are on the same GPU, which NCCL does not allow. Start one process for each"
                " GPU, or set env_cfg.dist_cfg.backend=gloo."
            )


def shared_interface(store: dist.Store, rank: int, size: int, master: str) -> str | None:
    """The network interface by which the other machines reach this one.

    gloo would take the address of the machine's own name, which on Debian and Ubuntu is one of loopback.
    """
    store.set(f"address{rank}", own := _address_towards(master))
    if own.startswith("127."):  # this is the master's machine, so the way to another shows the interface
        others = (store.get(f"address{other}").decode() for other in range(size))
        own = next((_address_towards(other) for other in others if other and not other.startswith("127.")), own)
    return next((name for name, found in psutil.net_if_addrs().items() if own in [a.address for a in found]), None)


def _address_towards(host: str) -> str:
    """This machine's, or nothing if there is no way by IPv4. No packet is sent."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return probe.getsockname()[0]
    return ""


def _leave(finished: bool) -> None:
    """gloo's threads end only with the last reference to the group. One that is busy when Python exits aborts it.

    DDP's reference goes first: as the last, it would wait for those threads while holding the lock that they need.
    """
    if not finished and "nccl" in dist.get_backend_config():
        # An orderly end would wait for the others, who wait in a collective for this process.
        dist.group.WORLD.abort()  # type: ignore[union-attr]
    gc.collect()
    dist.destroy_process_group()
