"""`toolbox.train`."""

import logging
import os
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.dist import get_rank

from toolbox import storage
from toolbox.apis.fitting import fit
from toolbox.apis.pretrained import is_published, read_start, suited_to_published
from toolbox.arguments import Spec
from toolbox.config import apply_overrides, differences, load_config
from toolbox.config.overrides import value_at
from toolbox.data.facts import Facts
from toolbox.engine import collectives
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import LAST, Checkpoint, Reader, ReadingOnce, read_checkpoint
from toolbox.engine.interruption import Interrupted, catching_signals
from toolbox.engine.launch import process_group
from toolbox.engine.optim import schedule_in_iterations
from toolbox.engine.runner import Runner
from toolbox.engine.workdir import CONFIG, CONFIG_HEADER, FITTED, WorkDir
from toolbox.errors import InputError, ToolboxError, first_few
from toolbox.logs import LogFile, logging_to
from toolbox.registry import DATASETS
from toolbox.storage import Location
from toolbox.tasks.base import naming_other_tasks

logger = logging.getLogger(__name__)

# Keys that change how fast a run goes or what it records, and not what it learns.
INCIDENTAL = ("num_workers", "prefetch_factor", "multiprocessing_context", "default_hooks", "visualizer", "log_level")


@dataclass(frozen=True)
class TrainResult:
    checkpoint: str  # last.pth, as a path or URL
    metrics: dict[str, Any]  # of the last validation
    work_dir: str
    table: str = field(repr=False)  # the metrics as text


def train(
    config: Location | Spec | None = None,
    data: Location | None = None,
    work_dir: Location | None = None,
    *,
    time: str | float | None = None,
    prefer: str | None = None,
    task: str | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    iters: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    load_from: Location | None = None,
    launcher: str | None = None,
    device: str | None = None,
    cfg_options: Spec | None = None,
    bands: Sequence[int] | None = None,
) -> TrainResult:
    """Train `config` (a path, a URL, a shipped config's stem or a dict). The options are those of `tbx train`.

    With no config, one is fitted to `data` and to `time`.
    """
    fitted, read = None, ReadingOnce()
    if config is None:
        if data is None or launcher not in (None, "none"):
            raise InputError(
                "Name a config, or --data PATH to have one fitted. For several processes, write that with"
                " `tbx config --data PATH > fitted.py` and name it."
            )
        work_dir = work_dir or (cfg_options or {}).get("work_dir") or _work_dir_for(data)
        config = f"{storage.absolute(work_dir)}/{CONFIG}"
        if not (resume and _is_a_runs_config(config)):
            with logging_to():
                asked: dict[str, Any] = {"prefer": prefer, "task": task, "device": device}
                asked |= {"train_split": train_split, "val_split": val_split, "bands": bands}
                overrides = {**(cfg_options or {}), **({} if batch_size is None else {"global_batch_size": batch_size})}
                start_from = load_from or overrides.get("load_from")
                config = fit(data, time, load_from=start_from, overrides=overrides, read=read, **asked)
            fitted = config.read_bytes()
        elif (time, prefer, task) != (None, None, None):
            with logging_to():
                logger.info(
                    "--resume keeps the run's recipe, whatever --time, --prefer and --task say. --iters extends it."
                )
    elif (time, prefer, task) != (None, None, None):
        raise InputError("--time, --prefer and --task fit a config to the data. Leave them out, or the config.")
    if iters is not None and iters < 1:
        raise InputError(f"--iters: expected a whole number above 0, got {iters}.")
    options = {
        "train_dataloader.dataset.data_root": data,
        "train_dataloader.dataset.split": train_split,
        "val_dataloader.dataset.split": val_split,
        "train_dataloader.dataset.bands": bands and list(bands),
        "global_batch_size": batch_size,
        "randomness.seed": seed,
        "load_from": load_from,
        "launcher": launcher,
        "work_dir": work_dir,
        "resume": resume or None,
    }
    settings = load_config(config, cfg_options)
    if data is not None and not any(key.startswith("val_dataloader.dataset.data_root") for key in cfg_options or {}):
        settings = follow_training_data(settings)
    settings = _with_absolute_paths(apply_overrides(settings, {k: v for k, v in options.items() if v is not None}))
    with logging_to():
        settings = suited_to_published(settings)
    builder = Builder(settings)
    builder.check()
    folder = WorkDir(settings["work_dir"] or _default_work_dir(config, settings["resume"]))

    with process_group(settings["launcher"], device, builder.group_settings) as place, ExitStack() as stack:
        log_file = LogFile()
        stack.enter_context(logging_to(log_file, settings["log_level"] if get_rank() == 0 else logging.ERROR))
        (dataset, workers), scorer = builder.training_data(), builder.scorer()
        status, previous = "failed", None
        try:
            # A new run leaves no folder behind if its data is refused. A resumed one needs its checkpoint first.
            if settings["resume"]:
                _open(folder, log_file, resume=True)
                previous = collectives.from_rank_zero(folder.newest_checkpoint)
            if previous:
                builder.check_task_of(previous["config"], folder.location)
            start = (
                previous["facts"]
                if previous
                else collectives.from_rank_zero(lambda: _seen(settings["load_from"], read))
            )
            dataset.earlier = start
            with naming_other_tasks(dataset, scorer.dataset):
                facts = dataset.open_for_training(scorer.dataset)
            scorer.fit_to_data()
            _check_same_data(len(dataset), len(scorer.dataset), {**facts, "seen": None})
            epoch_length = -(-len(dataset) // settings["global_batch_size"])
            settings |= schedule_in_iterations(builder.config, epoch_length, iters)
            if not settings["resume"]:
                _open(folder, log_file, resume=False)

            if fitted:
                collectives.from_rank_zero(lambda: folder.write(FITTED, fitted))
                logger.info("The config, with the reason for each choice, is %s/%s", folder.location, FITTED)
            if previous:
                settings, facts = _continuing(settings, facts, previous), _lasting(previous["facts"]) | facts
            elif settings["resume"]:
                logger.info("There is nothing to resume in %s, so the run starts afresh.", folder.location)
            if settings["randomness"].get("seed", 0) is None:
                drawn = collectives.from_rank_zero(lambda: secrets.randbits(31))
                settings = apply_overrides(settings, {"randomness.seed": drawn})

            # Where and how a run is started is no part of what it is.
            settings |= {"work_dir": None, "resume": False, "launcher": "none"}
            weights = partial(read_start, read=read)
            runner = Runner(Builder(settings), (dataset, workers), scorer, facts, folder, place, previous, weights)
            read.forget()
            del previous
            runner.train()
            status = "finished"
        except Interrupted:
            status = "stopped"
            raise
        except Exception as error:
            logger.error("%s", error, extra={"on_console": False})
            if isinstance(error, RuntimeError) and "DataLoader worker" in str(error):
                raise ToolboxError(
                    "A data-loader worker died, most likely for lack of memory. Lower train_dataloader.num_workers,"
                    " and continue from the last checkpoint with --resume."
                ) from error
            raise
        finally:
            log_file.write_to(None)
            _close(folder, status)
    metrics = runner.val_loop.scores.metrics
    return TrainResult(f"{folder.location}/{LAST}", metrics, folder.location, scorer.table(metrics))


def _open(folder: WorkDir, log_file: LogFile, resume: bool) -> None:
    collectives.from_rank_zero(lambda: folder.open(resume))
    log_file.write_to(folder.path / "train.log" if folder.is_open else None)


def _seen(load_from: str | None, read: Reader) -> Facts:
    """What the starting weights were trained on must not be held out as new."""
    if load_from and not is_published(load_from):
        with suppress(InputError):  # it may be another toolkit's, and loading it reports any fault
            if seen := read_checkpoint(load_from, read)["facts"].get("seen"):
                return {"seen": seen}
    return {}


def _lasting(facts: dict[str, Any]) -> Any:
    """Those that hold until something replaces them."""
    return {key: value for key, value in facts.items() if key not in ("tiling", "digests")}


def _close(folder: WorkDir, status: str) -> None:
    """A launcher signals all ranks when one exits, which must not cut rank 0's last upload short."""
    with catching_signals(lambda _: None):
        if status != "failed":  # every process is here, so the others can wait
            collectives.from_rank_zero(lambda: folder.close(status))
        elif folder.is_open:
            folder.close(status)


def follow_training_data(settings: dict[str, Any]) -> dict[str, Any]:
    """`--data` names the data of both training and validation."""
    has_own = (settings["val_dataloader"] or {}).get("dataset", {}).get("data_root")
    return apply_overrides(settings, {"val_dataloader.dataset.data_root": None}) if has_own else settings


def _with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """So that the stored config runs from any folder."""
    kind = DATASETS.get(str(value_at(settings, "train_dataloader.dataset.type")))
    keys = [f"train_dataloader.dataset.{key}" for key in getattr(kind, "path_keys", ["data_root"])]
    for key in (*keys, "val_dataloader.dataset.data_root", "load_from"):
        value = value_at(settings, name := key.removesuffix(".*"))
        if isinstance(value, str) and not (key == "load_from" and is_published(value)):
            settings = apply_overrides(settings, {name: storage.absolute(value)})
        elif name != key and isinstance(value, list | tuple):
            places = [storage.absolute(place) if isinstance(place, str) else place for place in value]
            settings = apply_overrides(settings, {name: places})
    return settings


def _default_work_dir(config: Location | Spec, resume: bool) -> str:
    if not isinstance(config, str | os.PathLike):
        return "work_dirs/run"
    if resume and Path(config).name == CONFIG and _is_a_runs_config(config):
        return storage.absolute(config).removesuffix(CONFIG)
    return f"work_dirs/{Path(config).stem}"


def _work_dir_for(data: Location) -> str:
    """Many datasets have a `data.yaml`, so a file is known by its folder too."""
    path = Path(storage.absolute(data))
    return f"work_dirs/{path.parent.name}_{path.stem}" if path.suffix else f"work_dirs/{path.name}"


def _is_a_runs_config(file: Location) -> bool:
    with suppress(OSError):
        return storage.read_bytes(file).startswith(CONFIG_HEADER.encode())
    return False


def _check_same_data(*summary: Any) -> None:
    seen = collectives.from_everyone(summary)
    if other := next((rank for rank, theirs in enumerate(seen) if theirs != seen[0]), None):
        raise InputError(
            f"Rank {other} reads other data than rank 0: {seen[other][0]} training images against {seen[0][0]},"
            " or other labels. Give every machine the same copy."
        )


def _continuing(settings: dict[str, Any], facts: Facts, previous: Checkpoint) -> dict[str, Any]:
    """The settings under which `previous` goes on. The seed is the stored one; other changes are followed."""
    if facts.get("classes") != previous["facts"].get("classes"):
        raise InputError(
            f"The run to resume has the classes {first_few(previous['facts']['classes'])}, and the data has"
            f" {first_few(facts['classes'])}. Use the same data, or start a new run with --load-from."
        )
    seed = previous["meta"]["seed"]
    if settings["randomness"].get("seed", 0) not in (None, seed):
        logger.warning("The run keeps the seed that it started with, %d.", seed)
    settings = apply_overrides(settings, {"randomness.seed": seed, "load_from": previous["config"]["load_from"]})
    settings = suited_to_published(settings)
    done, wanted = previous["meta"]["iter"], settings["train_cfg"]["max_iters"]
    if done > wanted:
        raise InputError(f"The run to resume is at iteration {done}, past the end at {wanted}. Raise --iters.")
    changes = [
        f"{key}: {old!r} -> {new!r}"
        for key, old, new in differences(previous["config"], settings)
        if not (set(key.split(".")) & {*INCIDENTAL, "work_dir", "resume", "launcher"} or key == "randomness.seed")
    ]
    if changes:
        logger.warning("The config has changed since the checkpoint, and the new one holds. %s", "; ".join(changes))
    return settings
