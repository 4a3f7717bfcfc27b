"""`toolbox.evaluate`."""

from collections.abc import Mapping
from typing import Any

from toolbox import storage
from toolbox.apis.loading import read_model, restore_backend, stored_config
from toolbox.arguments import Spec
from toolbox.config import apply_overrides, load_config
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import Checkpoint
from toolbox.engine.hardware import choose_device
from toolbox.engine.provenance import naming_missing_plugins
from toolbox.engine.scoring import Scorer, Scores
from toolbox.errors import InputError
from toolbox.logs import logging_to
from toolbox.storage import Location
from toolbox.tasks.base import naming_other_tasks


def evaluate(
    checkpoint: Location,
    data: Location | None = None,
    *,
    split: str | None = None,
    config: Location | Spec | None = None,
    device: str | None = None,
    cfg_options: Spec | None = None,
) -> dict[str, Any]:
    """The metrics of a checkpoint, as `tbx test --json` prints them. By default, on its run's validation data."""
    evaluation = Evaluation(data, split, config, device, cfg_options)
    with logging_to():
        return evaluation(read_model(checkpoint), str(checkpoint)).metrics


class Evaluation:
    """Scores checkpoints of one run. The data is opened for the first, and kept in `scorer`."""

    scorer: Scorer

    def __init__(
        self,
        data: Location | None,
        split: str | None,
        config: Location | Spec | None,
        device: str | None,
        cfg_options: Spec | None,
    ) -> None:
        self.data, self.split, self.config, self.options = data, split, config, dict(cfg_options or {})
        self.device = choose_device(device)
        self._builder: Builder | None = None

    def open(self, checkpoint: Checkpoint, source: str) -> Builder:
        if self._builder is None:
            self._builder = Builder(self._settings(checkpoint))
            self._builder.check_task_of(checkpoint["config"], source)
            with naming_missing_plugins(checkpoint, source):
                self.scorer, training = self._builder.scorer(), self._builder.training_dataset()
            with naming_other_tasks(self.scorer.dataset):
                self.facts = self.scorer.dataset.open_for_testing(checkpoint["facts"], training)
            self.scorer.fit_to_data()
            self._builder.environment.limit(self.device)
        return self._builder

    def __call__(self, checkpoint: Checkpoint, source: str) -> Scores:
        builder = self.open(checkpoint, source)
        model = restore_backend(checkpoint, builder.config, self.facts, source, self.device)
        return self.scorer(model, show_progress=True)

    def _settings(self, checkpoint: Checkpoint) -> dict[str, Any]:
        # The cap on samples keeps training quick. A test scores them all, unless it is told otherwise.
        overrides = {"val_cfg.max_samples": None} | self.options
        if self.config is None:
            own, settings = {}, stored_config(checkpoint, overrides)
        else:
            own = load_config(self.config, overrides)
            # A config that holds only some sections, such as the model, takes the rest from the checkpoint.
            settings = own | {key: value for key, value in checkpoint["config"].items() if own.get(key, 0) is None}
        trained_on = checkpoint["config"]["train_dataloader"]["dataset"]
        if self.data is not None or not settings["train_dataloader"].get("dataset", {}).get("data_root"):
            settings = apply_overrides(settings, {"train_dataloader.dataset": _data_keys(trained_on)})
        chosen: dict[str, Any] = {}
        if self.data is not None:
            chosen["data_root"] = str(self.data)
            if storage.absolute(self.data) != trained_on.get("data_root") and not own.get("val_dataloader"):
                chosen["split"] = None  # the run's validation split belongs to the run's data
        if self.split is not None:
            chosen["split"] = self.split
        settings = apply_overrides(settings, {"val_dataloader.dataset": chosen})
        _refuse_unusual_urls(settings, trusted=[own, self.options, chosen])
        return settings


def _data_keys(dataset: Spec) -> dict[str, Any]:
    return {key: dataset[key] for key in ("data_root", "split", "metainfo") if key in dataset}


def _refuse_unusual_urls(settings: dict[str, Any], trusted: Any) -> None:
    """fsspec imports the module that a URL's scheme names, which a stranger's file must not choose.

    This looks at the settings as they are used, so it holds however they were put together. `trusted` is
    whatever the user wrote.
    """
    if settings["val_dataloader"]["dataset"].get("data_root"):  # the run's own data is then not fetched
        settings = apply_overrides(settings, {"train_dataloader.dataset.data_root": None})
    used = [settings[key] for key in ("train_dataloader", "val_dataloader", "val_evaluator", "val_cfg")]
    for url in sorted(_urls(used) - _urls(trusted)):
        if "::" in url or url.count("://") > 1 or not url.startswith(("s3://", "gs://", "file://", "memory://")):
            raise InputError(
                f"The checkpoint's data is at {url}. If you trust that, name it with --data or in a config."
            )


def _urls(value: Any) -> set[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return set().union(*map(_urls, value))
    return {value} if isinstance(value, str) and storage.is_url(value) else set()
