"""Features of rotated regions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from toolbox.ops import backends
from toolbox.ops.inputs import check_one_device, check_shape, working_dtype


def roi_align_rotated(
    features: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 2,
) -> Tensor:
    """Pool ``features [B, C, H, W]`` into ``[K, C, rows, columns]``, upright in each region's own frame.

    Args:
        features: The maps. The result has their dtype, and gradients flow to them alone.
        rois: ``[K, 6]``: batch index, then ``cx, cy, w, h, angle`` in image pixels.
        output_size: ``(rows, columns)`` of bins, or one number for both.
        spatial_scale: Feature pixels per image pixel, which is 1 / stride.
        sampling_ratio: Bilinear samples along each side of a bin; 0 takes about one per feature pixel.

    Pixel ``i`` has its centre at ``i + 0.5``. This is mmcv's ``aligned=True, clockwise=True``.
    """
    check_shape("features", features, "B", "C", "H", "W")
    check_shape("rois", rois, "K", 6)
    check_one_device(features=features, rois=rois)
    size = (output_size, output_size) if isinstance(output_size, int) else tuple(output_size)
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"output_size must be a positive number or two of them, not {output_size}.")
    if not features.is_floating_point():
        raise ValueError(f"features must be floating point, not {features.dtype}.")
    if 0 in features.shape[2:]:
        raise ValueError(f"features must have at least one pixel, but have shape {list(features.shape)}.")

    dtype = working_dtype(features)
    images, boxes = rois[:, 0].long(), rois[:, 1:].detach().to(working_dtype(features, rois))
    boxes = torch.cat([boxes[:, :2] * spatial_scale - 0.5, boxes[:, 2:4] * spatial_scale, boxes[:, 4:]], 1)
    pool = backends.select(features.device).pool_rotated
    return pool(features.to(dtype), images, boxes, (size[0], size[1]), sampling_ratio).to(features.dtype)
