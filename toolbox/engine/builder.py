"""Turns the sections of a config into objects, refusing whatever is mistyped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mmengine.hooks import Hook
from mmengine.runner import get_priority

from toolbox.arguments import Section, Spec, call_with, check_kind, parameters_of, require, with_places
from toolbox.data.dataset import Dataset
from toolbox.data.facts import Facts
from toolbox.data.loading.loader import Workers, val_batch_size
from toolbox.engine.dashboards import backend_specs
from toolbox.engine.hardware import Environment
from toolbox.engine.launch import GroupSettings
from toolbox.engine.optim import build_optim_wrapper, build_schedulers, schedule_in_iterations
from toolbox.engine.scoring import Scorer
from toolbox.errors import InputError, did_you_mean
from toolbox.models import Model
from toolbox.models.base import build_model
from toolbox.registry import DATASETS, HOOKS, LOOPS, METRICS, MODELS
from toolbox.structures import box_type_named

DEFAULT_LOOPS = {"train_cfg": "IterBasedTrainLoop", "val_cfg": "ValLoop"}
DEFAULT_HOOKS = {
    "guard": "NonFiniteGuardHook",
    "param_scheduler": "ParamSchedulerHook",
    "logger": "LoggerHook",
    "visualization": "VisualizationHook",
    "checkpoint": "CheckpointHook",
}


@dataclass(frozen=True)
class Randomness:
    """A `seed` of None is drawn at the start and stored. `deterministic` asks the same of GPU kernels."""

    seed: int | None = 0
    deterministic: bool = False

    def __post_init__(self) -> None:
        require(0 <= (self.seed or 0) < 2**32, "seed is from 0 to 4294967295")


class Builder:
    """A config whose parts can be built. Nothing here reads data or writes files."""

    def __init__(self, config: Spec) -> None:
        self.config = with_places(config)
        for key, value in self.config.items():
            if value is None and key in ("model", "train_dataloader", "val_dataloader", "train_cfg", "optim_wrapper"):
                raise InputError(f"{key}: the config has none. Inherit one with _base_ = 'toolbox::fcos/fcos_lite.py'.")
        for key, parameter in parameters_of(_top_level)[0].items():
            check_kind(self.config[key], parameter.annotation, key)
        call_with(_top_level, self.config, "config")
        self.environment = call_with(Environment, self.config["env_cfg"], "env_cfg")
        self.group_settings = call_with(GroupSettings, self.environment.dist_cfg, "env_cfg.dist_cfg")
        self.randomness = call_with(Randomness, self.config["randomness"], "randomness")

    def check(self) -> None:
        """Build everything once, for made-up data, so that a slip shows before any real work."""
        model = self.model(self.training_data()[0].example_facts)
        self.scorer()
        self.loop("train_cfg"), self.loop("val_cfg")
        self.hooks()
        backend_specs(self.config["visualizer"])
        schedule = schedule_in_iterations(self.config, epoch_length=1000)
        build_schedulers(self.config | schedule, build_optim_wrapper(self.config["optim_wrapper"], model))

    def check_task_of(self, config: Spec, source: str) -> None:
        """Refuse the checkpoint at `source`, which has `config`, if its model is for another task than ours."""
        ours, theirs = task_of(self.config), task_of(config)
        if ours and theirs and ours != theirs:
            raise InputError(
                f"{source}: its model is for {theirs}, and the config is for {ours}. Name a config for {theirs}."
            )

    def model(self, facts: Facts) -> Model:
        return build_model(self.config["model"], facts)

    def training_data(self) -> tuple[Dataset, Workers]:
        loader = self.config["train_dataloader"]
        if "batch_size" in loader:
            raise InputError(
                "train_dataloader.batch_size: set global_batch_size, the images per optimizer step on any hardware."
                " If they do not fit on a device, also set max_batch_per_device."
            )
        return self._dataset(loader), call_with(Workers, _without(loader, "dataset"))

    def training_dataset(self) -> Dataset:
        """Without its pipeline, whose transforms need not be installed where a checkpoint is tested."""
        spec = self.config["train_dataloader"]["dataset"]
        spec = _without(spec, "final_stage") | {"pipeline": []}
        return self._dataset(with_places({"dataset": spec}, "train_dataloader"))

    def scorer(self) -> Scorer:
        loader = self.config["val_dataloader"]
        return call_with(
            Scorer,
            _without(self.config["val_cfg"], "type"),
            dataset=self._dataset(loader),
            metric=METRICS.build(self.config["val_evaluator"]),
            workers=call_with(Workers, _without(loader, "dataset", "batch_size")),
            batch_size=val_batch_size(self.config),
            task=task_of(self.config),
        )

    def loop(self, section: str) -> Any:
        """The class that the `type` of `train_cfg` or `val_cfg` names."""
        name = self.config[section].get("type") or DEFAULT_LOOPS[section]
        return LOOPS.lookup(with_places({"type": name}, section))

    def hooks(self) -> list[Hook]:
        given = self.config["default_hooks"]
        for name in given.keys() - DEFAULT_HOOKS.keys():
            hint = did_you_mean(name, DEFAULT_HOOKS) or f" They are: {', '.join(DEFAULT_HOOKS)}."
            raise InputError(f"default_hooks.{name}: there is no such default hook.{hint}")
        specs = []
        for name, kind in DEFAULT_HOOKS.items():
            settings = given.get(name, {})
            if settings is None and name == "visualization":
                continue
            if not isinstance(settings, dict):
                raise InputError(f"default_hooks.{name}: expected a dict. A run cannot do without this hook.")
            specs.append(with_places({"type": kind, **settings}, f"default_hooks.{name}"))
        return [_hook(spec) for spec in (*specs, *self.config["custom_hooks"])]

    def _dataset(self, loader: Section) -> Dataset:
        if "dataset" not in loader:
            raise InputError(f"{loader.place}: it needs a 'dataset'.")
        try:
            box_type = box_type_named(self.config["model"].get("box_type", "horizontal"))
        except ValueError as error:
            raise InputError(f"model.box_type: {error}") from None
        dataset = DATASETS.build(loader["dataset"], box_type=box_type, learnt_fields=fields_of(self.config))
        task = task_of(self.config)
        if task and dataset.task not in (None, task):
            raise InputError(
                f"{loader.place}.dataset: {type(dataset).__name__} is for {dataset.task}, and the model for {task}."
                " Name a dataset of the model's task, from `tbx list datasets`."
            )
        return dataset


def task_of(config: Spec) -> str | None:
    return getattr(MODELS.get(str(config["model"].get("type"))), "task", None)


def fields_of(config: Spec) -> list[str]:
    """Those that its model has a branch for."""
    branches = config["model"].get("fields")
    return [name for name, spec in branches.items() if spec] if isinstance(branches, dict) else []


def _hook(spec: Section) -> Hook:
    hook = HOOKS.build(_without(spec, "priority"))
    hook.priority = spec.get("priority", hook.priority)
    try:
        get_priority(hook.priority)
    except (KeyError, ValueError, TypeError):
        raise InputError(f"{spec.place}.priority: expected 0 to 100, or a name such as 'LOW' or 'HIGH'.") from None
    return hook


def _without(spec: Section, *keys: str) -> Section:
    rest = Section({key: value for key, value in spec.items() if key not in keys})
    rest.place = spec.place
    return rest


def _top_level(
    model: Spec,
    global_batch_size: int,
    max_batch_per_device: int | None,
    train_dataloader: Spec,
    val_dataloader: Spec,
    val_evaluator: Spec,
    train_cfg: Spec,
    val_cfg: Spec,
    optim_wrapper: Spec,
    param_scheduler: Sequence[Spec] | Spec | None,
    default_hooks: Spec,
    custom_hooks: Sequence[Spec],
    visualizer: Spec,
    randomness: Spec,
    env_cfg: Spec,
    compile: bool | Spec,
    custom_imports: Spec | None,
    load_from: str | None,
    work_dir: str | None,
    resume: bool,
    launcher: Literal["none", "pytorch", "slurm"],
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"],
    default_scope: Literal["toolbox"],
) -> None:
    require(global_batch_size > 0, "global_batch_size is above 0")
    require(max_batch_per_device is None or max_batch_per_device > 0, "max_batch_per_device is above 0")
