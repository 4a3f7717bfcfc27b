"""Each family of models learns one batch, in each precision that the device has."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from toolbox.config import load_config, shipped_configs
from toolbox.data.loading.collate import padded_size
from toolbox.data.loading.loader import TrainBatches
from toolbox.data.loading.sampler import SampleStream, divide_batch
from toolbox.data.synthetic import write_scenes
from toolbox.engine.builder import Builder
from toolbox.engine.optim import build_optim_wrapper
from toolbox.models import Model
from toolbox.structures import Batch
from toolbox.testing.examples import CLASSES, example_batch
from tools.gpu_check.timing import milliseconds

BEYOND_LITE = ("dinov2_s", "detr_r50_coco", "rtdetr_r18_coco", "fcos_lite_masks", "rotated_fcos_lite_keypoints")
MOST_STEPS = 80  # float16's scaler skips the first ones, and targets that follow the IoU raise a loss at first


def precisions(device: torch.device) -> list[str]:
    if device.type == "cuda":
        return ["float32", "float16"] + ["bfloat16"] * (torch.cuda.get_device_capability(device)[0] >= 8)
    return ["float32"] + ["bfloat16"] * (device.type == "cpu" and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def shape(device: torch.device) -> tuple[int, tuple[int, int]]:
    return (2, (192, 128)) if device.type == "cpu" else (4, (640, 480))


def heading(device: torch.device) -> list[str]:
    images, (width, height) = shape(device)
    return [f"A step, for a detector on {images} images of {width} x {height}", *precisions(device)]


def checks(device: torch.device, folder: Path) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    scenes = write_scenes(folder / "crops", {"train": 8, "val": 2})
    for name in sorted(name for name in shipped_configs() if name.endswith("_lite") or name in BEYOND_LITE):
        yield name, partial(_learn_in_each_precision, name, device, scenes)


def _learn_in_each_precision(name: str, device: torch.device, scenes: Path) -> list[str]:
    torch.manual_seed(0)
    builder, model, batch = _example(name, device, scenes)
    model = builder.environment.place(model, device).train()
    start = {key: value.clone() for key, value in model.state_dict().items()}
    times = []
    for dtype in precisions(device):
        model.load_state_dict(start)
        times.append(_learn(model, batch, dtype, device))
    with torch.no_grad():
        if len(model.eval().predict(batch)) != len(batch):
            raise AssertionError("It does not give an answer for each image.")
    return times


def _example(name: str, device: torch.device, scenes: Path) -> tuple[Builder, Model, Batch]:
    builder = Builder(load_config(name))
    if hasattr(builder.training_data()[0], "box_type"):
        model, (images, size) = builder.model({"classes": list(CLASSES)}), shape(device)
        return builder, model, example_batch([10] * images, model.box_type, padded_size([size], model.size_divisor))
    if builder.training_data()[0].task == "classification":
        builder = Builder(load_config(name, {"train_dataloader.dataset.data_root": str(scenes)}))
    dataset = builder.training_data()[0]
    model = builder.model(dataset.open_for_training(builder.scorer().dataset))
    stream = SampleStream(dataset.groups(), builder.config["global_batch_size"], seed=0)
    shares = divide_batch(stream.batch_size, 1, 0, None)
    return builder, model, TrainBatches(dataset, stream, shares, model.size_divisor)[0][0]


def _learn(model: Model, batch: Batch, dtype: str, device: torch.device) -> str:
    optimizer = build_optim_wrapper({"optimizer": {"type": "AdamW", "lr": 3e-4}, "dtype": dtype}, model)
    losses = []

    def step() -> None:
        torch.manual_seed(0)  # the same dropout and samples each time, so that only the weights move the loss
        with optimizer.optim_context(model):
            terms = model(**model.data_preprocessor(batch, training=True), mode="loss")
        losses.append((loss := model.parse_losses(terms)[0]).detach())
        optimizer.backward(loss)
        optimizer.step(loss.detach())
        optimizer.zero_grad()

    while not losses or not losses[-1] < 0.999 * losses[0]:
        step()
        if optimizer.faulted or len(losses) > MOST_STEPS:
            raise AssertionError(f"In {dtype} it does not learn: {[round(float(each), 3) for each in losses]}")
    return milliseconds(step, device, calls=5, patience=1)
