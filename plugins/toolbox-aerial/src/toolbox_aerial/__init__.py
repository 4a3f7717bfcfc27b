"""Parts for images seen from above. Importing this package registers them."""

from toolbox_aerial.fair1m import Fair1m
from toolbox_aerial.lsknet import LSKNet
from toolbox_aerial.small_objects import SmallObjectHook
from toolbox_aerial.smooth_labels import CircularSmoothLabelCoder, CircularSmoothLabelLoss

__all__ = ["CircularSmoothLabelCoder", "CircularSmoothLabelLoss", "Fair1m", "LSKNet", "SmallObjectHook"]
