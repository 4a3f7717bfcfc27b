"""Ultralytics' side, through its documented interface, with random weights. It runs in its own environment."""

import statistics
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from tools.benchmarks.peers.nano_settings import BATCH, IMAGES, LOADED, SIDE, STEPS, from_jpeg

MODELS = {"horizontal": "yolo26n.yaml", "rotated": "yolo26n-obb.yaml"}


def train(boxes, data, folder, threads):
    """The work returns the median seconds of a step, without loading."""
    import torch
    from ultralytics import YOLO, settings

    settings.update({"mlflow": False, "tensorboard": False, "sync": False})

    def work():
        model, moments = YOLO(MODELS[boxes]), []
        model.add_callback(
            "on_train_batch_start", lambda _: (torch.set_num_threads(threads), moments.append(time.perf_counter()))
        )
        model.add_callback("on_train_batch_end", lambda _: moments.append(time.perf_counter()))
        quiet = {"val": False, "plots": False, "amp": False, "workers": 0, "project": folder, "exist_ok": True}
        quiet["fraction"] = STEPS * BATCH / IMAGES
        model.train(data=f"{data}/data.yaml", epochs=1, imgsz=SIDE, batch=BATCH, nbs=BATCH, optimizer="AdamW", **quiet)
        return statistics.median([end - start for start, end in zip(moments[::2], moments[1::2], strict=True)][1:])

    return work


def _saved(boxes, folder):
    from ultralytics import YOLO

    YOLO(MODELS[boxes]).save(file := f"{folder}/yolo_{boxes}.pt")
    return file


def onnx(boxes, photo, folder, threads):
    import cv2
    from ultralytics import YOLO

    file = YOLO(_saved(boxes, folder)).export(format="onnx", imgsz=cv2.imread(photo).shape[:2], simplify=False)
    return from_jpeg(file, photo, threads, lambda image: cv2.dnn.blobFromImage(image, 1 / 255))


def cold(boxes, photo, folder):
    command = [Path(sys.executable).with_name("yolo"), "predict", f"model={_saved(boxes, folder)}", f"source={photo}"]
    return lambda: (
        subprocess.run([*command, f"project={folder}", "exist_ok=True"], capture_output=True, check=True).returncode
    )


def loader(data, cached):
    """Unless `cached`, it still keeps the last few images that it decoded, and takes its partners from those."""
    import cv2
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    cv2.setNumThreads(0)
    about, indices = check_det_dataset(f"{data}/data.yaml"), count()
    dataset = build_yolo_dataset(
        get_cfg(overrides={"imgsz": SIDE, "cache": cached and "ram"}), about["train"], BATCH, about
    )
    return lambda: len(
        [dataset.collate_fn([dataset[next(indices) % len(dataset)] for _ in range(BATCH)]) for _ in range(LOADED)]
    )
