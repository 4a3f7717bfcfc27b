"""What a model is told about its data. Its checkpoint carries this, and prediction follows it."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from toolbox.data.io.bands import Bands
from toolbox.data.io.levels import Levels


class Facts(TypedDict, total=False):
    """Plain data. A model's constructor gets those that it names, and a plugin's dataset may add its own."""

    classes: list[str]  # of a recogniser, its characters
    category_ids: list[int]  # the labels' own number for each class
    max_objects: int  # in one image
    learnt_objects: int  # in a test, whose data raises `max_objects`: the checkpoint's own
    object_sizes: list[list[float]]  # widths and heights as the network sees them, for a sample
    about_fields: dict[str, dict[str, Any]]  # each field's `about`, such as the names of the keypoints
    levels: list[float]  # the samples of deep images that become 0 and 255
    bands: dict[str, Any]  # `Bands`, for a detector of other images than 8-bit pictures
    ground: dict[str, Any]  # of georeferenced images: the `resolution` in metres, and the usual `size` in pixels
    held_out_areas: dict[str, list[list[int]]]  # by a scene's mark, the windows that trained and that validated
    tiling: dict[str, Any]  # that the training images were cut with
    score_thr: float  # the best on validation
    seen: dict[str, Any]  # the images that trained and validated, as `splits.seen` packs them
    digests: list[str]  # of the training and the validation labels
    validated_on: str  # a digest of the validation images' names
    held_out_from: str  # all that version 0.1.0 knew of a split that it held images out of


def levels_in(facts: Facts) -> Levels | None:
    return Levels(*facts["levels"]) if facts.get("levels") else None


def scale_in(facts: Facts) -> Levels | Bands | None:
    return Bands(**facts["bands"]) if facts.get("bands") else levels_in(facts)


def level_facts(earlier: Facts, fit: Callable[[], Sequence[float] | None]) -> Facts:
    """The scale of deep images, if there are any. A resumed run keeps the one that it had, or goes on without."""
    levels = earlier.get("levels") if "classes" in earlier else fit()
    return {"levels": [float(level) for level in levels]} if levels else {}
