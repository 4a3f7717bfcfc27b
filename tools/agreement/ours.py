"""The same numbers from an imported model, and how far they are from the peer's."""

import numpy as np
import torch

import toolbox
from toolbox.data.loading.collate import collate, padded_size
from toolbox.data.sample import Sample
from toolbox.structures import Targets, box_type_of
from tools.agreement import cases

LIMITS = {"head": 1e-4, "boxes": 0.01, "scores": 1e-4, "loss": 1e-4, "masks": 0.01}
"""Absolute, except that an output or a loss above 1 is compared by ratio."""


def data_of(model, family):
    images = cases.batch(family)
    samples = [Sample.unlabelled(pixels) for pixels, _, _ in images]
    batch = collate(samples, padded_size([sample.size for sample in samples], model.size_divisor), model.box_type)
    targets = Targets.pad(*([torch.tensor(image[field]) for image in images] for field in (1, 2)))
    return model.data_preprocessor(type(batch)(**vars(batch) | {"targets": targets}))


@torch.no_grad()
def head_outputs(model, data, theirs):
    if "head/rois" not in theirs:
        return model.eval()(**data)._asdict()
    first = model.eval().outputs(**data)
    second = model.roi_head(first.maps, torch.tensor(theirs["head/rois"], dtype=torch.float32))["bbox"]
    return first.out._asdict() | {"roi_logits": second.logits, "roi_codes": second.codes.flatten(2)}


@torch.no_grad()
def detection_errors(model, data, theirs):
    """The worst corner and the worst score. A detection that either side lacks is infinitely far off."""
    errors = {"boxes": 0.0, "scores": 0.0}
    for image, found in enumerate(model.eval()(**data, mode="predict")):
        expected = torch.tensor(theirs[f"detections/{image}"], dtype=torch.float64)
        boxes, scores, labels = expected[:, :-2], expected[:, -2], expected[:, -1]
        if len(found) != len(expected) or not len(found):
            return dict.fromkeys(errors, np.inf)
        own, their = (box_type_of(each).corners(each.double()) for each in (found.boxes, boxes))
        # A rotated box's corners may start at any of the four.
        apart = torch.stack([torch.cdist(their.flatten(1), own.roll(n, 1).flatten(1), np.inf) for n in range(4)])
        apart = apart.amin(0).where(labels[:, None] == found.labels, np.inf)
        nearest = (apart + (scores[:, None] - found.scores).abs()).argmin(1)
        errors["boxes"] = max(errors["boxes"], apart.amin(0).max().item(), apart.amin(1).max().item())
        errors["scores"] = max(errors["scores"], (scores - found.scores[nearest]).abs().max().item())
        if f"masks/{image}" in theirs:
            errors["masks"] = max(errors.get("masks", 0), _mask_error(found[nearest], theirs[f"masks/{image}"]))
    return errors


def _mask_error(found, expected):
    """1 less the IoU of all the masks together."""
    own = np.stack(found.fields.transformed(np.eye(3), expected.shape[:0:-1])["mask"].values)
    return (own ^ expected).sum() / (own | expected).sum()


def errors_of(checkpoint, family, theirs, thinned=lambda values: values):
    """The greatest difference of each kind in `LIMITS`. `thinned` is what was done to the peer's head outputs."""
    model = toolbox.load(checkpoint, "cpu").model
    data = data_of(model, family)
    own = head_outputs(model, data, theirs)
    names = [key.removeprefix("head/") for key in theirs if key.startswith("head/") and key != "head/rois"]
    errors = {"head": max(_apart(thinned(own[name].numpy()), theirs[f"head/{name}"]) for name in names)}
    errors |= detection_errors(model, data, theirs)
    if "masks" in errors:
        return errors
    # A predictor has another memory layout than a run.
    model = toolbox.load(checkpoint, "cpu", cfg_options={"env_cfg.channels_last": False}).model
    with torch.no_grad():
        losses = {
            f"loss/{name}": value.item() for name, value in model.train()(**data_of(model, family), mode="loss").items()
        }
    assert losses.keys() == {key for key in theirs if key.startswith("loss/")}
    return errors | {"loss": max(_apart(value, theirs[key]) for key, value in losses.items())}


def _apart(own, theirs):
    return np.max(np.abs(own - theirs) / np.maximum(np.abs(theirs), 1))


def thinned(values):
    """A few values from all over an output."""
    return values.ravel()[np.linspace(0, values.size - 1, 48).astype(int)]
