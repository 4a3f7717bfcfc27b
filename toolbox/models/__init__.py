"""Networks and their parts. Importing this package registers them all."""

from toolbox.models import (  # noqa: F401
    assigners,
    backbones,
    branches,
    classifiers,
    coders,
    detectors,
    heads,
    losses,
    necks,
    priors,
    recognisers,
    roi_extractors,
    samplers,
)
from toolbox.models.averaging import share_of_total
from toolbox.models.base import Model
from toolbox.models.preprocessor import ImagePreprocessor

__all__ = ["ImagePreprocessor", "Model", "share_of_total"]
