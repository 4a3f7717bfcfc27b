"""What passes between data, models and metrics."""

from toolbox.structures.batch import Batch, BatchTargets
from toolbox.structures.boxes import HORIZONTAL, ROTATED, BoxType, box_type_named, box_type_of
from toolbox.structures.classes import Classification, ClassTargets
from toolbox.structures.detections import Detections
from toolbox.structures.fields import Field, Fields, Points
from toolbox.structures.keypoints import Keypoints
from toolbox.structures.mask import Mask
from toolbox.structures.masks import Masks
from toolbox.structures.priors import Priors
from toolbox.structures.skeleton import Skeleton
from toolbox.structures.targets import Targets
from toolbox.structures.text import Reading, TextTargets

__all__ = [
    "HORIZONTAL",
    "ROTATED",
    "Batch",
    "BatchTargets",
    "BoxType",
    "ClassTargets",
    "Classification",
    "Detections",
    "Field",
    "Fields",
    "Keypoints",
    "Mask",
    "Masks",
    "Points",
    "Priors",
    "Reading",
    "Skeleton",
    "Targets",
    "TextTargets",
    "box_type_named",
    "box_type_of",
]
