"""`tbx data segment`: a mask for each box, from SAM 2 (Ravi et al., 2024)."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from toolbox import storage
from toolbox.data.annotations import Annotations
from toolbox.data.headers import require_images
from toolbox.data.io.images import fit_levels, read_image
from toolbox.data.io.levels import Levels
from toolbox.data.writers.conversion import write_dataset
from toolbox.data.writers.targets import Coco
from toolbox.engine.hardware import choose_device
from toolbox.errors import InputError, one_line
from toolbox.logs import with_progress
from toolbox.models.preprocessor import IMAGENET
from toolbox.structures import Fields, Mask, Masks
from toolbox.structures.regions import Grid, Rings, translation

logger = logging.getLogger(__name__)

SIDE = 1024  # pixels that SAM 2 sees
WHOLE_UP_TO = 1536
BOXES_AT_ONCE = 16


def segment_dataset(path: Path, out: str | os.PathLike[str], model: str, device: str | None) -> dict[str, Annotations]:
    """Each image's masks wait in the cache until all are written, so a run that is stopped goes on where it was."""
    if find_spec("transformers") is None:
        raise InputError("SAM 2 needs another package. Run `pip install transformers`; the `sam` extra has it.")
    segmenter = Segmenter(model, choose_device(device), storage.cache_folder("segmented", storage.absolute(path)))
    name = Path(model).name if os.path.isdir(model) else model
    target = Coco(f"The masks are model-labelled, by {name} from each object's box.")
    splits = write_dataset(path, out, target, segmenter.relabelled)
    shutil.rmtree(segmenter.folder, ignore_errors=True)
    return splits


class Segmenter:
    def __init__(self, model: str, device: torch.device, folder: Path) -> None:
        self.model, self.device, self.folder = model, device, folder

    def relabelled(self, splits: dict[str, Annotations]) -> dict[str, Annotations]:
        for labels in splits.values():
            require_images(labels.take_images(np.flatnonzero(labels.counts)))
        if any("mask" in labels.fields for labels in splits.values()):
            logger.warning("The labels have masks already. In the copy, only those of crowds are kept.")
        paths = [path for labels in splits.values() for path in labels.paths[labels.counts > 0].tolist()]
        return {name: self._split(labels, fit_levels(paths)) for name, labels in splits.items()}

    def _split(self, labels: Annotations, levels: Levels | None) -> Annotations:
        masks = Masks(labels.fields.filled(["mask"], len(labels.labels))["mask"].values)
        areas = labels.areas.copy()
        images = np.flatnonzero(labels.counts).tolist()
        logger.info("Split %r: segmenting %d objects in %d images", labels.split, (~labels.crowd).sum(), len(images))
        for done, image in enumerate(with_progress(images, f"Segmenting {labels.split}"), 1):
            own = labels.objects_of(image)
            singles = own.start + np.flatnonzero(~labels.crowd[own])
            for index, mask in zip(
                singles, self._image(str(labels.paths[image]), labels.corners[singles], levels), strict=True
            ):
                masks.values[index], areas[index] = mask, mask.area if mask else np.nan
            if done % max(len(images) // 10, 1) == 0:
                logger.info("%d of %d images", done, len(images))
        if lost := int((~masks.labelled & ~labels.crowd).sum()):
            logger.warning("Split %r: SAM 2 finds nothing in %d box(es), which get no mask.", labels.split, lost)
        return replace(labels, areas=areas, fields=Fields(labels.fields | {"mask": masks}))

    def _image(self, path: str, corners: np.ndarray, levels: Levels | None) -> list[Mask | None]:
        status = os.stat(path)
        key = repr((self.model, path, status.st_size, status.st_mtime_ns, corners.tolist(), levels))
        file = self.folder / f"{storage.cache_folder('', key).name}.json"
        if not file.exists():
            image = read_image(path, levels)
            found: dict[int, Mask] = {}
            for window, members in _windows(corners, image.shape[1::-1]):
                found |= dict(zip(members.tolist(), self._masks(image, window, corners[members]), strict=True))
            file.parent.mkdir(parents=True, exist_ok=True)
            rows = [found[at].to_rle() if found[at].regions else None for at in range(len(corners))]
            storage.write_atomically(file, json.dumps(rows).encode())
        return list(map(Mask.from_coco, json.loads(file.read_bytes())))

    @torch.inference_mode()
    def _masks(self, image: np.ndarray, window: np.ndarray, corners: np.ndarray) -> Iterator[Mask]:
        (left, top), (right, bottom) = window.tolist()
        shrinks = max(right - left, bottom - top) > SIDE
        pixels = cv2.resize(image[top:bottom, left:right], (SIDE, SIDE), None, 0, 0, cv2.INTER_AREA if shrinks else 1)
        inputs = torch.tensor((pixels - IMAGENET[0]) / IMAGENET[1], dtype=torch.float32).permute(2, 0, 1)[None]
        embeddings = self._network.get_image_embeddings(inputs.to(self.device))
        shares = ((corners - window[0]) / (window[1] - window[0])).clip(0, 1)
        prompts = torch.tensor(
            SIDE * np.hstack([shares.min(1), shares.max(1)]), dtype=torch.float32, device=self.device
        )
        for start in range(0, len(corners), BOXES_AT_ONCE):
            some = slice(start, start + BOXES_AT_ONCE)
            out = self._network(image_embeddings=embeddings, input_boxes=prompts[None, some], multimask_output=False)
            # Logits, since those are what is meant to be enlarged.
            grids = (127.5 + 8 * out.pred_masks[0, :, 0].float()).round().clamp(0, 255).byte().cpu().numpy()
            place = translation(left, top) @ np.diag([*(window[1] - window[0]) / grids.shape[1:], 1])
            for grid, own in zip(grids, corners[some], strict=True):
                box = Mask((Rings((own,)),), image.shape[1::-1])
                (x, y, _, _), inside = box.window, box.crop()
                # The grid's outer cells reach to the image's edge.
                padded = Grid(np.pad(grid, 1, "edge"), place @ translation(-1, -1))
                inside &= Mask((padded,)).painted(translation(-x, -y), inside.shape[::-1])
                yield Mask.of_pixels(inside, x, y, box.size)

    @cached_property
    def _network(self) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            loaded: Any = transformers.Sam2Model.from_pretrained(
                self.model, use_safetensors=True, output_loading_info=True
            )
        except Exception as error:
            raise InputError(
                f"{self.model}: it cannot be loaded ({one_line(error)[:200]}). Check the name and the network, or"
                " download it and give --model the folder."
            ) from error
        network, report = loaded
        if report["missing_keys"]:
            raise InputError(f"{self.model}: these are not the weights of SAM 2. Leave out --model.")
        return network.to(self.device).eval()


def _windows(corners: np.ndarray, size: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Two corners [2, 2] of each, and its objects. Small objects in a large image are seen at their own scale."""
    low, high = corners.min(1).clip(0, size), corners.max(1).clip(0, size)
    waiting = np.ones(len(corners), bool)
    while waiting.any():
        first = int(np.where(waiting, low.sum(1), np.inf).argmin())
        side = max(size) if max(size) <= WHOLE_UP_TO else max(SIDE, 1.5 * (high - low)[first].max())
        sides = np.minimum(side, size).astype(int)
        start = np.clip(low[first] - sides / 8, 0, size - sides).astype(int)
        members = waiting & (low >= start).all(1) & (high <= start + sides).all(1)
        members &= (side <= WHOLE_UP_TO) | ((high - low).max(1) > side / 16)
        members[first] = True
        waiting &= ~members
        yield np.stack([start, start + sides]), np.flatnonzero(members)
