import math

import pytest
import torch
import torchvision
from torch.nn import functional
from torch.testing import assert_close

from toolbox.ops import roi_align_rotated

ROIS = torch.tensor(
    [
        [0, 14.3, 10.1, 17.2, 6.4, 0.6],
        [1, 9.7, 12.2, 5.1, 13.3, -2.2],
        [1, 1.2, 2.1, 15.5, 9.3, 1.1],  # over a corner
        [0, 15.1, 11.3, 45.7, 38.9, 4.0],  # round the whole map
        [1, 8.4, 8.9, 0.3, 0.2, 0.3],  # inside one pixel
        [0, 90.0, -50.0, 8.0, 8.0, 0.2],  # outside
    ]
)


def random_maps(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


def by_grid_sample(features, rois, size, scale, ratio):
    """Resample each region to a fine upright image, blank what lies a pixel beyond the map, and average."""
    extent = torch.tensor([features.shape[3], features.shape[2]])
    crops = []
    for image, *box, angle in rois.tolist():
        x, y, w, h = (value * scale for value in box)
        down, across = (ratio or math.ceil(side / bins) for side, bins in zip((h, w), size, strict=True))
        cos, sin = math.cos(angle), math.sin(angle)
        frame = torch.tensor([[[w / 2 * cos, -h / 2 * sin, x], [w / 2 * sin, h / 2 * cos, y]]])
        points = functional.affine_grid(frame, [1, 1, size[0] * down, size[1] * across], align_corners=False)
        fine = functional.grid_sample(
            features[int(image)][None], 2 * points / extent - 1, padding_mode="border", align_corners=False
        )
        inside = ((points >= -0.5) & (points <= extent + 0.5)).all(-1)
        crops.append(functional.avg_pool2d(fine * inside, (down, across)))
    return torch.cat(crops)


def assert_same_with_gradient(found, expected, features):
    weights = random_maps(*expected.shape)
    assert_close(found.cpu(), expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(out.cpu(), features, weights)[0] for out in (found, expected)]
    assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pooling_matches_grid_sample_forward_and_backward(device, ratio, layout):
    features = random_maps(2, 70, 11, 15).contiguous(memory_format=layout).requires_grad_()
    rois = ROIS.repeat(7, 1)
    found = roi_align_rotated(features.to(device), rois.to(device), (3, 4), 0.5, ratio)
    assert_same_with_gradient(found, by_grid_sample(features, rois, (3, 4), 0.5, ratio), features)


@pytest.mark.parametrize("ratio", [0, 2])
def test_upright_regions_match_torchvision(device, ratio):
    features = random_maps(2, 3, 22, 30).requires_grad_()
    corners = torch.cat([ROIS[:, :1], torchvision.ops.box_convert(ROIS[:, 1:5], "cxcywh", "xyxy")], 1)
    rois = functional.pad(ROIS[:, :5], (0, 1))
    found = roi_align_rotated(features.to(device), rois.to(device), 7, sampling_ratio=ratio)
    assert_same_with_gradient(found, torchvision.ops.roi_align(features, corners, 7, 1, ratio, True), features)


def test_a_quarter_turn_clockwise_starts_at_the_top_right(device):
    features = torch.tensor([[[[1.0, 2], [3, 4]]]], device=device)
    roi = torch.tensor([[0, 1, 1, 2, 2, math.pi / 2]], device=device)
    assert_close(roi_align_rotated(features, roi, 2, 1, 1).cpu(), torch.tensor([[[[2.0, 4], [1, 3]]]]))


def test_float64_gradients_match_finite_differences(device):
    features = random_maps(2, 2, 5, 6, dtype=torch.float64).to(device).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda maps: roi_align_rotated(maps, ROIS.to(device), 2, 0.25), features, nondet_tol=1e-12
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_features_keep_their_dtype_while_positions_stay_exact(device, dtype):
    features = random_maps(1, 2, 4, 3000).to(device, dtype).requires_grad_()
    roi = torch.tensor([[0, 2900.3, 2, 5, 2, 0.1]], device=device)
    with torch.autocast(device, dtype):
        pooled = roi_align_rotated(features, roi, 2)
    assert_close(pooled, roi_align_rotated(features.float(), roi, 2).to(dtype))
    assert torch.autograd.grad(pooled.sum(), features)[0].dtype == dtype


def test_no_regions_still_give_a_gradient(device):
    features = torch.ones(2, 3, 4, 4, device=device, requires_grad=True)
    pooled = roi_align_rotated(features, ROIS[:0].to(device), 7)
    pooled.sum().backward()
    assert pooled.shape == (0, 3, 7, 7) and not features.grad.any()


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_regions_that_are_not_finite_pool_zeros(device, value, ratio):
    rois = functional.pad(ROIS[:1, 1:].repeat(5, 1).fill_diagonal_(value), (1, 0)).to(device)
    assert not roi_align_rotated(torch.ones(1, 1, 22, 30, device=device), rois, 2, 1, ratio).any()


def test_cpu_gradients_are_identical_on_any_number_of_threads():
    features, weights = random_maps(2, 96, 11, 15).requires_grad_(), random_maps(120, 96, 7, 7)
    usual, gradients = torch.get_num_threads(), []
    try:
        for threads in 1, 2, 3:
            torch.set_num_threads(threads)
            pooled = roi_align_rotated(features, ROIS.repeat(20, 1), 7, 0.5)
            gradients += torch.autograd.grad(pooled, features, weights)
    finally:
        torch.set_num_threads(usual)
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients[1:])


def test_a_fixed_sampling_ratio_never_reads_values():
    pooled = roi_align_rotated(torch.empty(2, 3, 8, 8, device="meta"), ROIS.to("meta"), (2, 5))
    assert pooled.shape == (6, 3, 2, 5)


@pytest.mark.parametrize(
    ("features", "rois", "size", "message"),
    [
        (torch.ones(3, 8, 8), ROIS, 7, r"features must have shape \[B, C, H, W\]"),
        (torch.ones(2, 3, 8, 8), ROIS[:, 1:], 7, r"rois must have shape \[K, 6\]"),
        (torch.ones(1, 3, 8, 8), ROIS, 7, "must index a batch of 1"),
        (torch.ones(2, 3, 8, 8), -ROIS, 7, "must index a batch of 2"),
        (torch.ones(2, 3, 0, 8), ROIS, 7, "at least one pixel"),
        (torch.ones(2, 3, 8, 8, dtype=torch.uint8), ROIS, 7, "floating point"),
        (torch.ones(2, 3, 8, 8), ROIS, 0, "output_size"),
        (torch.ones(2, 3, 8, 8), ROIS, (2, 2, 2), "output_size"),
    ],
)
def test_wrong_arguments_are_refused(features, rois, size, message):
    with pytest.raises(ValueError, match=message):
        roi_align_rotated(features, rois, size)
