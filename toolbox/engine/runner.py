"""mmengine's Runner, with the parts replaced that would lose or change a run."""

import inspect
import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mmengine.runner
import torch
from mmengine.dist import get_dist_info
from mmengine.logging import HistoryBuffer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from toolbox import storage
from toolbox.config import config_text
from toolbox.config.overrides import plain
from toolbox.data.dataset import Dataset
from toolbox.data.facts import Facts
from toolbox.data.loading.loader import TrainBatches, Workers
from toolbox.data.loading.sampler import SampleStream, divide_batch
from toolbox.engine import collectives, workdir
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import FORMAT_VERSION, LAST, Checkpoint, numbered_name, read_plain, serialise
from toolbox.engine.dashboards import Dashboards, build_backends
from toolbox.engine.hardware import compile_parts
from toolbox.engine.history import History
from toolbox.engine.interruption import catching_signals
from toolbox.engine.optim import OptimWrapper, build_optim_wrapper, build_schedulers
from toolbox.engine.provenance import plugin_parts
from toolbox.engine.scoring import Scorer
from toolbox.engine.weights import load_all, load_fitting
from toolbox.errors import ToolboxError
from toolbox.memory import keep_freed_memory
from toolbox.models import Model
from toolbox.registry import RUNNERS
from toolbox.version import __version__

logger = logging.getLogger(__name__)

FEW_EPOCHS, SHORT_RUN = 8, 2000


class Runner(mmengine.runner.Runner):
    """Trains a config whose schedule is in iterations and whose seed is set, on datasets that are open.

    Beside mmengine's attributes, hooks can use `device`, `facts`, `history`, `bare_model` (without
    DDP), `inference_model` (the one that is validated and saved) and, on rank 0, `folder`.
    """

    optim_wrapper: OptimWrapper

    def __init__(
        self,
        builder: Builder,
        data: tuple[Dataset, Workers],
        scorer: Scorer,
        facts: Facts,
        folder: workdir.WorkDir,
        device: torch.device,
        resume_from: Checkpoint | None = None,
        read_start: Callable[[str], Any] = read_plain,
    ) -> None:
        self.builder, self.facts, self.folder, self.device = builder, facts.copy(), folder, device
        self.history = History()
        self.interruption: ToolboxError | None = None
        self._resume_from, self._read_start = resume_from, read_start
        self._saved_at: tuple[int, int] | None = None
        config = builder.config
        # mmengine makes folders on every rank. Giving it a scratch one leaves the writing to rank 0.
        with tempfile.TemporaryDirectory() as scratch:
            super().__init__(
                config["model"],
                scratch,
                launcher="pytorch" if torch.distributed.is_initialized() else "none",
                randomness={"seed": builder.randomness.seed, "deterministic": builder.randomness.deterministic},
                default_scope=None,
                experiment_name=uuid.uuid4().hex,
                cfg=plain(config, "") | {"work_dir": str(folder.path)},
            )
        self._work_dir = self._log_dir = str(folder.path)

        (dataset, workers), length = data, config["train_cfg"]
        stream = SampleStream(dataset.groups(), config["global_batch_size"], self.seed, length["max_iters"])
        shares = divide_batch(stream.batch_size, self.world_size, self.rank, config["max_batch_per_device"])
        batches = TrainBatches(dataset, stream, shares, self.bare_model.size_divisor)
        self._train_loop = builder.loop("train_cfg")(
            self, batches, workers, length["max_iters"], length["val_interval"]
        )
        self.misfits = list(dataset.misfits)  # of the config to the data
        if (epochs := self.max_iters / len(batches)) < FEW_EPOCHS and self.max_iters < SHORT_RUN:
            self.misfits.append(f"The run shows each image {epochs:.2g} times, which is too few to learn it.")
        self._val_loop = builder.loop("val_cfg")(self, scorer)
        self.optim_wrapper = build_optim_wrapper(config["optim_wrapper"], self.bare_model)

    @classmethod
    def from_cfg(cls, cfg: Any) -> Any:
        """For scripts in MMDetection's style. `cfg` is an mmengine `Config` or a dict."""
        return RUNNERS.get("ConfiguredRun")(cfg)

    # Steps of mmengine's constructor.

    def setup_env(self, env_cfg: Any) -> None:
        self._rank, self._world_size = get_dist_info()
        keep_freed_memory()
        self.builder.environment.limit(self.device)
        self._timestamp = time.strftime("%Y%m%d_%H%M%S")

    def build_logger(self, *args: Any, **kwargs: Any) -> logging.Logger:
        return _RunnerLog(logger)  # type: ignore[return-value]

    def build_visualizer(self, visualizer: Any = None) -> Dashboards:
        return Dashboards(self.experiment_name)  # it gets its backends when training starts

    def build_model(self, model: Any) -> Model:
        self.bare_model = self.inference_model = self.builder.model(self.facts)
        if self._resume_from:
            weights = self._resume_from["training"].get("state_dict", self._resume_from["state_dict"])
            load_all(self.bare_model, weights, self.folder.location)
        elif source := self.builder.config["load_from"]:  # DDP copies rank 0's weights to the others
            classes = self.facts.get("classes", ())
            collectives.from_rank_zero(lambda: load_fitting(self.bare_model, classes, self._read_start(source), source))
        else:
            collectives.from_rank_zero(self.bare_model.init_weights)
        return self.builder.environment.place(self.bare_model, self.device).train()

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        compile_parts(model, self.builder.config["compile"])
        return model  # `train` adds DDP, for as long as it runs

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        for hook in self.builder.hooks():
            self.register_hook(hook)

    def _log_env(self, env_cfg: Any) -> None:
        """`LoggerHook` says what matters, in a line."""

    def dump_config(self) -> None:
        """config.py is written in `train`, once the run is known to be able to start."""

    # Training.

    def train(self) -> Model:
        resumed, self._resume_from = self._resume_from, None
        start = resumed["meta"]["iter"] if resumed else 0
        self.param_schedulers = build_schedulers(self.builder.config, self.optim_wrapper, start)
        self.message_hub.update_info("max_iters", self.max_iters)
        if self.rank == 0:
            backends = build_backends(self.builder.config["visualizer"], self.folder.path, start)
            self.visualizer = Dashboards.get_instance(self.experiment_name, vis_backends=backends)
        try:
            self.model = self._replicated()
            collectives.from_rank_zero(lambda: self.visualizer.add_config(self.cfg))
            with catching_signals(lambda reason: setattr(self, "interruption", reason)):
                self.call_hook("before_run")
                if resumed:
                    self._restore(resumed)
                    del resumed
                text = workdir.CONFIG_HEADER + config_text(self.builder.config)
                collectives.from_rank_zero(lambda: self.folder.write(workdir.CONFIG, text))
                self.train_loop.run()
        finally:
            self.model = self.bare_model  # DDP would keep the process group alive
            self.call_hook("after_run")
            self.visualizer.close()
        return self.inference_model

    def _replicated(self) -> nn.Module:
        if self.world_size == 1:
            return self.bare_model
        collectives.copy_buffers_from_rank_zero(self.bare_model)
        # Buffers need no exchange at each step. torch 2.11 has the older name for saying so.
        known = inspect.signature(DistributedDataParallel).parameters
        no_sync: dict[str, Any] = {
            "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False
        }
        find_unused = self.builder.environment.find_unused_parameters
        return DistributedDataParallel(
            self.bare_model, gradient_as_bucket_view=True, find_unused_parameters=find_unused, **no_sync
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        state, loop = checkpoint["training"], self.train_loop
        self.optim_wrapper.load_state_dict(state["optimizer"])
        loop.iter, loop.validated_at = checkpoint["meta"]["iter"], state["validated_at"]
        self.history = History(state["history"])
        self.val_loop.resume(checkpoint)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)

    def tell_hooks(self, values: Mapping[str, float]) -> None:
        """Put scalars in mmengine's message hub, whose own buffers would grow to a million entries each."""
        for name, value in values.items():
            self.message_hub.log_scalars.setdefault(name, HistoryBuffer(max_length=1000)).update(value)

    def weights_checkpoint(self) -> Checkpoint:
        """All that prediction needs."""
        return {
            "format_version": FORMAT_VERSION,
            "state_dict": self.inference_model.state_dict(),
            "config": self.builder.config,
            "facts": self.facts,
            "meta": {
                "iter": self.iter,
                "seed": self.seed,
                "toolbox_version": __version__,
                "plugins": plugin_parts(self.builder.config),
            },
        }

    def save_checkpoint(self, out_dir: str | None = None, filename: str | None = None, **kwargs: Any) -> None:
        """Write last.pth and iter_N.pth, and a copy as `filename`. Call it on every process.

        Inside an iteration the state is not whole, so the files are written when it ends.
        """
        if self.train_loop.postponed is not None:
            self.train_loop.postponed.append(lambda: self.save_checkpoint(out_dir, filename))
            return
        if self._saved_at == (self.iter, self.train_loop.validated_at) and not filename:
            return
        state = {
            "optimizer": self.optim_wrapper.state_dict(),
            "validated_at": self.train_loop.validated_at,
            "history": self.history.curves,
            "metrics": self.val_loop.scores.metrics,
        }
        if self.inference_model is not self.bare_model:
            state["state_dict"] = self.bare_model.state_dict()
        checkpoint = self.weights_checkpoint() | {"training": state}
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)

        def write() -> None:
            content = serialise(checkpoint)
            self.folder.write(LAST, content)
            self.folder.write(numbered_name(self.iter), content)
            if filename:
                storage.write_atomically(Path(out_dir or self.work_dir, filename), content)

        collectives.from_rank_zero(write)
        self._saved_at = self.iter, self.train_loop.validated_at
        self.call_hook("after_save_checkpoint")

    def save_before_stopping(self, reason: ToolboxError) -> ToolboxError:
        """Save, and return `reason` with word of how to go on."""
        if self.iter == 0:
            return reason
        self.save_checkpoint()
        return type(reason)(
            f"{reason} Iteration {self.iter} is saved in {self.folder.location}; continue with --resume."
        )


class _RunnerLog(logging.LoggerAdapter[logging.Logger]):
    """Our log, less the table of hooks that mmengine prints."""

    def info(self, msg: object, *args: Any, **kwargs: Any) -> None:
        self.log(logging.DEBUG if str(msg).startswith("Hooks will be") else logging.INFO, msg, *args, **kwargs)
