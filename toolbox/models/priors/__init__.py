"""Prior generators turn the sizes of feature maps into `Priors`."""

from toolbox.models.priors.grid import AnchorGenerator, MlvlPointGenerator, PriorGenerator
from toolbox.models.priors.yolo import YOLOAnchorGenerator

__all__ = ["AnchorGenerator", "MlvlPointGenerator", "PriorGenerator", "YOLOAnchorGenerator"]
