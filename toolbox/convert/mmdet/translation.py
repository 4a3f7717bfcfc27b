"""From a config of MMDetection or MMRotate to one of ours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toolbox.config import load_config
from toolbox.convert.mmdet import datasets, schedule, trunks
from toolbox.convert.mmdet.dense_heads import Heads, single_stage
from toolbox.convert.mmdet.options import REQUIRED, Ledger, Options
from toolbox.convert.mmdet.two_stage import two_stage
from toolbox.errors import InputError

RUNTIME, SHORT_SCHEDULE = "toolbox::_base_/runtime/default.py", "toolbox::_base_/schedules/lite.py"
ONE_STAGE = ("RetinaNet", "FCOS", "YOLOV3", "RTMDet", "SingleStageDetector")
SHIFT = {"type": "ShiftBoxes", "offset": (-1, -1)}
LOADER_SPEED = ("num_workers", "persistent_workers", "pin_memory", "prefetch_factor", "drop_last", "batch_sampler")


@dataclass(frozen=True)
class Translation:
    config: dict[str, Any]
    strides: Sequence[int]  # that the heads were given
    num_classes: int
    class_lists: list[Sequence[str] | None]  # what the config says of their names, best first
    notes: list[str]  # how training will differ
    label_file: str | None = None  # see `Data`


def translate(values: dict[str, Any], file_name: str) -> Translation:
    if "data" in values and not {"test_dataloader", "val_dataloader"} & values.keys():
        raise InputError(
            "it is written for MMDetection 2 or MMRotate 0. Their weights import as they are, but the config must be"
            " the same model's for MMDetection 3 or MMRotate 1."
        )
    ledger = Ledger()
    config = Options(values, "", ledger)
    config.skip_rest()  # a name at the top that is no key is a variable
    loader = config.part("train_dataloader", training=True)
    batch_size = loader.take("batch_size", 1, int)
    model, heads = _model(config.part("model", REQUIRED), batch_size)

    testing, validation = _test_data(config)
    training = datasets.dataset(loader.part("dataset")) if loader else testing
    loader.skip(*LOADER_SPEED)
    if sampler := loader.part("sampler"):
        sampler.kind("DefaultSampler", "InfiniteSampler")
        sampler.expect(shuffle=True)

    runtime = load_config(RUNTIME)
    settings = {key: runtime[key] for key in ("randomness", "visualizer")}
    settings["default_hooks"] = schedule.logging_hooks(config, runtime["default_hooks"])
    settings["custom_hooks"], final_stage = schedule.hooks(config)
    if loader and values.get("optim_wrapper") and values.get("train_cfg"):
        settings |= schedule.schedule(config, batch_size, training.repeats, file_name)
    else:
        ledger.notes.append("The config does not train, so it gets the schedule of the lite recipes.")
        short = load_config(SHORT_SCHEDULE, {"optim_wrapper.paramwise_cfg.custom_keys": None})
        settings |= {key: short[key] for key in ("global_batch_size", "train_cfg", "optim_wrapper", "param_scheduler")}

    shift = [SHIFT] if training.shifted else []
    train_set = {"type": "DetectionDataset", **training.place, "pipeline": shift + training.pipeline}
    if training.classes:
        train_set["metainfo"] = {"classes": training.classes}
    if final_stage:
        train_set["final_stage"] = final_stage | {"pipeline": shift + final_stage["pipeline"]}
    place = {key: value for key, value in validation.place.items() if key != "filter_cfg"}
    if "data_root" in place and place["data_root"] == train_set.get("data_root"):
        del place["data_root"]
        if "split" not in place:
            ledger.notes.append("val_dataloader: it is the training data, so a tenth of that is held out in its place.")
    if validation.pipeline != testing.pipeline:
        ledger.notes.append("val_dataloader.dataset.pipeline: that of test_dataloader takes its place.")
    settings |= {
        "model": model,
        "train_dataloader": {"dataset": train_set},
        "val_dataloader": {"dataset": {"type": "DetectionDataset", **place, "pipeline": shift + testing.pipeline}},
        "val_evaluator": datasets.evaluator(config),
    }
    ledger.close()
    names = [training.classes, testing.classes, training.usual_classes]
    return Translation(
        load_config(settings),
        heads.strides,
        heads.num_classes,
        names,
        list(dict.fromkeys(ledger.notes)),
        training.label_file,
    )


def _model(model: Options, batch_size: int) -> tuple[dict[str, Any], Heads]:
    kind = model.kind(*ONE_STAGE, "FasterRCNN", "MaskRCNN")
    model.skip("use_syncbn")
    backbone, neck = (model.part(key, REQUIRED) for key in ("backbone", "neck"))
    trunk = {"backbone": trunks.backbone(backbone), "neck": trunks.neck(neck)}
    preprocessor = model.part("data_preprocessor", REQUIRED)
    heads = single_stage(model, batch_size) if kind in ONE_STAGE else two_stage(model)
    spec = {
        "type": kind,
        **({"box_type": "rotated"} if heads.rotated else {}),
        "data_preprocessor": trunks.preprocessor(preprocessor, can_fit_any_size=trunk["neck"]["type"] == "FPN"),
    }
    return spec | trunk | heads.spec, heads


def _test_data(config: Options) -> tuple[datasets.Data, datasets.Data]:
    """The data whose pipeline predicts, and the data to validate on."""
    found: list[datasets.Data] = []
    for key in ("test_dataloader", "val_dataloader"):
        if loader := config.part(key, training=bool(found)):
            loader.skip_rest()
            found.append(datasets.dataset(loader.part("dataset", REQUIRED)))
    if not found:
        raise InputError("test_dataloader: the config has none, so it does not say how images are resized.")
    return found[0], found[-1]
