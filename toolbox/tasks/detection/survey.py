"""What the rules for a detector's recipe may know of a dataset. They never see its name."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from toolbox.data.annotations import NEARLY_ALL, Annotations
from toolbox.data.headers import for_each_file
from toolbox.data.io.bands import Bands
from toolbox.data.io.images import Scale
from toolbox.data.io.levels import Levels
from toolbox.data.io.scenes import read_picture
from toolbox.deferred import torch
from toolbox.structures import HORIZONTAL, ROTATED
from toolbox.tasks.detection.dataset import DetectionDataset, class_shares
from toolbox.tasks.detection.learnt_fields import with_only
from toolbox.tasks.plans import Request
from toolbox.tasks.sides import ENDS, SIDES, changed_by_flips

LOOKED_AT, LOOKED_AT_PIXELS, CROWDS_FROM = 48, 2 * 10**8, 500  # images
DUPLICATE = 0.8  # the IoU from which two labels are taken for one object's

ASKED_FOR = {None: ["mask", "keypoints"], "masks": ["mask"], "keypoints": ["keypoints"]}


class SurveyedData(DetectionDataset):
    """Has the fields that `--task` asks for, or else those that nearly all objects have."""

    def __init__(self, request: Request) -> None:
        fields, lenient = ASKED_FOR.get(request.learn, []), {"max_missing": 1}  # training checks for missing images
        super().__init__(
            [], request.data, request.train_split, filter_cfg=lenient, learnt_fields=fields, bands=request.bands
        )
        self.asked = request.learn
        self.scarce: dict[str, float] = {}

    def _require_fields(self) -> None:
        if self.asked:
            super()._require_fields()
        else:
            counted = self.truth.keep_objects(~self.truth.ignored).fields
            shares = {name: float(counted[name].labelled.mean()) for name in ASKED_FOR[None] if name in counted}
            self.scarce = {name: share for name, share in shares.items() if 0 < share < NEARLY_ALL}
            self.truth = with_only(self.truth, self.truth.usual_details())


@dataclass(frozen=True)
class Survey:
    """An object's size is the square root of its area, and its length its longer side."""

    images: int
    validation_images: int
    objects: int
    image_size: tuple[int, int]  # the usual long and short side
    pixels: int  # in all the training images
    sizes: tuple[float, float]  # of a small object (the lowest tenth) and the usual one, in an image of `image_size`
    lengths: tuple[float, float]  # that nine in ten objects stay within, and 49 in 50
    cover: float  # the share of an image that its objects take up
    turned: float  # the share of the objects that are not upright
    overlap: float  # the IoU with another of its class that 49 in 50 objects stay below
    most_objects: int
    rarest: tuple[str, float]  # a class, and the share of the images that it is in
    colourful: bool
    has_up: bool  # whether the images or the objects show which way is up
    sided: tuple[str, ...]  # classes that a mirror would change
    ended: tuple[str, ...]  # classes that turning over would change
    unscaled: tuple[tuple[float, float], tuple[float, float]] | None = (
        None  # `sizes` and `lengths` in the files' pixels
    )
    fields: tuple[str, ...] = ()  # to learn
    scarce: tuple[tuple[str, float], ...] = ()  # fields that too few objects have, with their share
    unpaired: bool = False  # whether there are keypoints, and nothing says which a mirror swaps
    bands: int | None = None  # that are used, unless the images are 8-bit pictures
    on_ground: bool = False  # whether they are georeferenced


def survey(
    train: Annotations, validation_images: int, scale: Scale | None, rotated: bool, on_ground: bool = False
) -> Survey:
    train = train.keep_objects(~train.ignored)
    corners = torch.tensor((train.rotated() if rotated else train).corners)
    box_type = ROTATED if rotated else HORIZONTAL
    boxes = box_type.from_corners(corners)
    long, short = (int(np.median(side)) for side in (train.sizes.max(1), train.sizes.min(1)))
    own = train.sizes[train.owners]
    own_sides = box_type.sizes(boxes).numpy()
    sides = own_sides * (long / own.max(1, keepdims=True))

    overlaps = [np.zeros(1)]
    for image in _spread(len(train), CROWDS_FROM):
        objects = slice(train.offsets[image], min(train.offsets[image + 1], train.offsets[image] + 1000))
        if len(labels := train.labels[objects]):
            ious = box_type.overlaps(boxes[objects].float(), boxes[objects].float()).fill_diagonal_(0).numpy()
            overlaps.append((ious * (labels[:, None] == labels) * (ious < DUPLICATE)).max(1))

    count = int(np.clip(LOOKED_AT_PIXELS // (long * short), 8, LOOKED_AT))
    corners_in = {
        str(train.paths[image]): train.corners[train.objects_of(image)] for image in _spread(len(train), count)
    }
    levels, bands = (None, len(scale.used)) if isinstance(scale, Bands) else (scale, None)
    looks = np.array(for_each_file(lambda path: _look(path, levels, corners_in[path]), list(corners_in)))
    low, high = train.bounds
    leanings = (looks[:, 0], np.log((high - low)[:, 0] / (high - low)[:, 1]), (low + high)[:, 1] / own[:, 1] - 1)
    shares = class_shares(train)
    rarest = int(np.where(shares > 0, shares, 2).argmin())
    return Survey(
        images=len(train),
        validation_images=validation_images,
        objects=len(boxes),
        image_size=(long, short),
        pixels=int(train.sizes.prod(1).sum()),
        sizes=_quantiles(np.sqrt(sides.prod(1)), 0.1, 0.5),
        lengths=_quantiles(sides.max(1), 0.9, 0.98),
        cover=float((box_type.areas(boxes).numpy() / own.prod(1)).sum() / len(train)),
        turned=turned_share(train),
        overlap=float(np.quantile(np.concatenate(overlaps), 0.98)),
        most_objects=int(train.counts.max()),
        rarest=(train.classes[rarest], float(shares[rarest])),
        colourful=bands in (None, 3) and bool(np.median(looks[:, 1]) > 4),
        has_up=not on_ground and any(map(_leans, leanings)),
        sided=changed_by_flips(train.classes, SIDES),
        ended=changed_by_flips(train.classes, ENDS),
        unscaled=(_quantiles(np.sqrt(own_sides.prod(1)), 0.1, 0.5), _quantiles(own_sides.max(1), 0.9, 0.98)),
        fields=tuple(name for name in ASKED_FOR[None] if name in train.fields),
        unpaired="keypoints" in train.fields and train.fields["keypoints"].skeleton.mirror() is None,
        bands=bands,
        on_ground=on_ground,
    )


def turned_share(labels: Annotations) -> float:
    """Of the objects that are labelled as rotated boxes or four corners, and lie over 5 degrees from upright."""
    if not labels.oriented or not len(labels.labels):
        return 0.0
    angles = ROTATED.from_corners(torch.tensor(labels.corners))[:, 4].rad2deg().numpy()
    return float(np.mean(np.abs((angles + 45) % 90 - 45) > 5))


def _look(path: str, levels: Levels | None, corners: np.ndarray) -> tuple[float, float]:
    """How much brighter an image's top is than its bottom, and how far its pixels are from grey."""
    small = cv2.resize(read_picture(path, levels, corners)[0], (16, 16), interpolation=cv2.INTER_AREA).astype(float)
    return small[:8].mean() - small[8:].mean(), np.ptp(small, axis=2).mean()


def _leans(values: np.ndarray) -> bool:
    """Whether values that would lie evenly around 0 in a view from above clearly do not."""
    return bool(abs(values.mean()) > max(0.25, 3 / np.sqrt(len(values))) * values.std())


def _spread(total: int, most: int) -> Sequence[int]:
    return np.linspace(0, total - 1, min(total, most)).astype(int).tolist()


def _quantiles(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    return float(np.quantile(values, low)), float(np.quantile(values, high))
