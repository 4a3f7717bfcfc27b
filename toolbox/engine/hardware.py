"""Chooses the device, and the settings that are fastest on it."""

import logging
import os
import re
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import nn

from toolbox.arguments import Spec, require
from toolbox.errors import InputError
from toolbox.models import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Environment:
    """`env_cfg`."""

    channels_last: bool | Literal["auto"] = "auto"
    cudnn_benchmark: bool = False
    gpu_memory_fraction: float | None = None
    find_unused_parameters: bool = False
    dist_cfg: Spec = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(0 < (self.gpu_memory_fraction or 1) <= 1, "gpu_memory_fraction is above 0 and at most 1")

    def limit(self, device: torch.device) -> None:
        """The settings that hold for the whole process."""
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = self.cudnn_benchmark
            if self.gpu_memory_fraction:
                torch.cuda.set_per_process_memory_fraction(self.gpu_memory_fraction, device)

    def place(self, model: Model, device: torch.device, only_predicts: bool = False) -> Model:
        """Move `model` to `device`, in the layout that is fastest there."""
        if device.type != "cuda" and any(isinstance(layer, nn.SyncBatchNorm) for layer in model.modules()):
            from mmengine.model import revert_sync_batchnorm  # slow to import

            if torch.distributed.is_initialized():
                logger.warning("SyncBN needs GPUs. Each process keeps its own batch statistics.")
            model = revert_sync_batchnorm(model)
        model.to(device)
        on_cpus = only_predicts or getattr(getattr(model, "backbone", None), "suits_channels_last", False)
        if _gains_from_channels_last(device, on_cpus) if self.channels_last == "auto" else self.channels_last:
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)
            model.data_preprocessor.memory_format = torch.channels_last
        return model


def compile_parts(model: nn.Module, options: bool | Spec) -> None:
    """The convolutional parts alone, and for any size: the optimizer would recompile for each learning rate."""
    for part in filter(None, (getattr(model, name, None) for name in ("backbone", "neck") if options)):
        part.compile(**{"dynamic": True} | (options if isinstance(options, dict) else {}))


def choose_device(name: str | torch.device | None, in_group: bool = False) -> torch.device:
    """The named device, or the best one present. Each process of a machine takes its own GPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if is_free := name in (None, "auto"):
        name = next(kind for kind, available in present.items() if available and not (in_group and kind == "mps"))
    kind, _, number = str(name).partition(":")
    if kind not in present or not (number or "0").isdecimal():
        raise InputError(f"--device: {name!r} is not a device. Use cpu, cuda, cuda:N or mps.")
    if not present[kind]:
        raise InputError(f"--device: PyTorch finds no {kind} device on this machine. Use --device cpu.")
    if kind == "mps" and in_group:
        raise InputError("--device: processes cannot train together on mps. Start one process, or use --device cpu.")
    if kind != "cuda":
        return torch.device(kind)
    count = torch.cuda.device_count()
    # Slurm may show each task only the GPU that is its own.
    index = int(number or (os.environ.get("LOCAL_RANK", "0") if count > 1 else 0))
    if index >= count:
        raise InputError(f"--device: there is no GPU {index}; this machine has {count}. Start one process for each.")
    torch.cuda.set_device(index)
    if problem := _lacking_kernels(index):
        if not is_free:
            raise InputError(f"--device: {problem}")
        logger.warning("The CPU is used, since %s", problem)
        return torch.device("cpu")
    return torch.device("cuda", index)


def _lacking_kernels(index: int) -> str | None:
    """A build of PyTorch sees GPUs that are older than any that it was compiled for."""
    built = [int(match[0]) for name in torch.cuda.get_arch_list() if (match := re.search(r"(?<=^sm_)\d+", name))]
    major, minor = torch.cuda.get_device_capability(index)
    if not built or 10 * major + minor >= min(built):
        return None
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (sm_{major}{minor})."
        " Install a build for an older CUDA, such as 12.6, from pytorch.org."
    )


def fastest_dtype(device: torch.device) -> str:
    """Mixed precision on GPUs with tensor cores, and float32 elsewhere."""
    generation = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"


def cpu_has_bfloat16() -> bool:
    """AVX-512's instructions for it, which come with AMX too, and without which it is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


def _gains_from_channels_last(device: torch.device, on_cpus: bool) -> bool:
    if device.type == "cpu":
        return on_cpus and torch.backends.mkldnn.is_available()
    return fastest_dtype(device) != "float32"
