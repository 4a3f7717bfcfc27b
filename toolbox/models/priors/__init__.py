"""Prior generators turn the sizes of feature maps into `Priors`."""

from toolbox.models.priors.grid import AnchorGenerator, MlvlPointGenerator, PriorGenerator

__all__ = ["AnchorGenerator", "MlvlPointGenerator", "PriorGenerator"]
