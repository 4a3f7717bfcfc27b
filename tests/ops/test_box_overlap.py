import math

import pytest
import torch
import torchvision
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ops.shapely_boxes import PARTNERS, aligned_iou, moved, pairwise_iou, random_boxes
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from toolbox.ops import box_iou, box_iou_rotated
from toolbox.ops.backends import portable

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-8}

coordinates = st.floats(-100, 100) | st.floats(19_900, 20_100)
sides = st.tuples(st.floats(1, 700), st.floats(1, 700)) | st.sampled_from([(700, 1), (1, 700)])
angles = st.floats(-7, 7) | st.integers(-8, 8).map(lambda eighths: eighths * math.pi / 4)
boxes = st.builds(lambda x, y, size, angle: [x, y, *size, angle], coordinates, coordinates, sides, angles)


def awkward_pairs(box, dtype):
    a = torch.tensor([box], dtype=torch.float64)
    b = torch.cat([partner(a) for partner in PARTNERS.values()])
    return a.expand_as(b).to(dtype), b.to(dtype)


def assert_near(found, expected, tolerance):
    assert_close(found.cpu().double(), torch.as_tensor(expected, dtype=torch.float64), atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(box=boxes)
def test_pairwise_iou_matches_shapely_on_awkward_pairs(device, dtype, box):
    a, b = awkward_pairs(box, dtype)
    everyone = b.to(device)
    iou = box_iou_rotated(everyone, everyone)
    assert iou.dtype == dtype and iou.min() >= 0 and iou.max() <= 1
    assert_near(iou[0], aligned_iou(a, b), TOLERANCE[dtype])
    assert_near(iou[:, 0], aligned_iou(a, b), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@given(box=boxes)
def test_aligned_iou_matches_shapely_with_finite_gradients_on_awkward_pairs(dtype, box):
    a, b = (side.clone().requires_grad_() for side in awkward_pairs(box, dtype))
    iou = torch.stack([box_iou_rotated(a, b, aligned=True), box_iou_rotated(b, a, aligned=True)])
    assert iou.min() >= 0 and iou.max() <= 1
    assert_near(iou, aligned_iou(a, b).expand(2, -1), TOLERANCE[dtype])
    iou.sum().backward()
    # Turning a 700 x 1 box is the steepest that IoU gets here: about 350 a radian, and it is summed twice.
    assert a.grad.abs().max() < 2000 and b.grad.abs().max() < 2000


@pytest.mark.parametrize("shape", [(19, 70), (70, 3), (3, 70), (1, 1), (0, 4), (4, 0), (0, 0)], ids=str)
def test_every_entry_of_the_matrix_matches_shapely(device, shape):
    a, b = random_boxes(shape[0], 1).float(), random_boxes(shape[1], 2).float()
    assert_near(box_iou_rotated(a.to(device), b.to(device)), pairwise_iou(a, b), 1e-5)


@pytest.mark.parametrize("shape", [(30, 10_000), (10_000, 30)], ids=str)
def test_a_matrix_divided_among_threads_and_tiles_matches_shapely(shape):
    a, b = random_boxes(shape[0], 1, 2000), random_boxes(shape[1], 2, 2000)
    expected = pairwise_iou(a, b)
    assert_near(box_iou_rotated(a, b), expected, 1e-8)
    assert_near(portable.pairwise_rotated_iou(a, b), expected, 1e-8)


def test_a_box_that_touches_over_a_thousand_others_matches_shapely():
    a, b = random_boxes(1, 1, 1), random_boxes(1100, 2, 1)
    assert_near(box_iou_rotated(a, b), pairwise_iou(a, b), 1e-8)


def test_angles_run_clockwise_on_screen(device):
    a = torch.tensor([[160, 153, 230, 23, math.radians(-37)]], device=device)
    b = torch.tensor([[190, 127, 80, 21, math.radians(-46)]], device=device)
    assert_near(box_iou_rotated(a, b), [[0.26549]], 1e-5)
    assert_near(box_iou_rotated(a, b, aligned=True), [0.26549], 1e-5)


def test_a_box_overlaps_itself_fully(device):
    box = torch.tensor([[0, 0, 180.64, 136.36, 0.956]], device=device)
    assert_near(box_iou_rotated(box, box), [[1]], 1e-6)


def test_boxes_that_are_apart_give_exactly_zero(device):
    a = random_boxes(60, 3)
    a, b = a.float().to(device), moved(a, 0.3, 1.2, turn=1e-3).float().to(device)
    assert not box_iou_rotated(a, b).diagonal().any()
    assert not box_iou_rotated(a, b, aligned=True).any()


def test_slivers_and_boxes_of_no_area_stay_in_range(device):
    sizes = [(1e-6, 10), (0, 10), (10, 0), (0, 0), (-4, -4), (1e-30, 1e-30), (10, 10)]
    a = torch.tensor([[5, 5, *size, angle] for size in sizes for angle in (0, 0.3)], device=device)
    a.requires_grad_()
    aligned = box_iou_rotated(a[:, None], a, aligned=True)
    for iou in box_iou_rotated(a, a), aligned:
        assert iou.min() >= 0 and iou.max() <= 1
        assert not iou[2:10].any() and not iou[:, 2:10].any()
    aligned.sum().backward()
    assert a.grad.isfinite().all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Triton's interpreter computes in NumPy.
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_box_that_is_not_finite_overlaps_nothing(device, value):
    good = torch.tensor([[5, 5, 4, 3, 0.2]], device=device)
    bad = good.repeat(5, 1).fill_diagonal_(value)
    assert not box_iou_rotated(good, bad).any() and not box_iou_rotated(bad, good).any()


def test_aligned_iou_lets_nan_reach_the_loss():
    good = torch.tensor([[5, 5, 4, 3, 0.2]])
    assert box_iou_rotated(good.repeat(5, 1).fill_diagonal_(math.nan), good, aligned=True).isnan().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int64], ids=str)
def test_geometry_is_float32_for_narrow_inputs_and_under_autocast(device, dtype):
    rotated = torch.tensor([[0, 0, 300, 300, 0], [150, 0, 300, 300, 0]], dtype=dtype, device=device)
    upright = torch.tensor([[0, 0, 300, 300], [0, 100, 300, 200]], dtype=dtype, device=device)
    for iou, pair in (box_iou_rotated, rotated), (box_iou, upright):
        with torch.autocast(device):
            results = iou(pair, pair)[0, 1], iou(pair[0], pair[1], aligned=True)
        for result in results:
            assert_close(result.cpu(), torch.tensor(1 / 3))


def test_strided_inputs_that_need_gradients_are_accepted(device):
    a = random_boxes(9, 4).to(device).T.contiguous().T.requires_grad_()
    iou = box_iou_rotated(a, a[::2])
    assert not iou.requires_grad
    assert_near(iou, pairwise_iou(a, a[::2]), 1e-8)


def test_aligned_boxes_broadcast():
    a, b = random_boxes(6, 5, 30), random_boxes(4, 6, 30)
    assert_near(box_iou_rotated(a.view(2, 3, 1, 5), b, aligned=True), pairwise_iou(a, b).view(2, 3, 4), 1e-8)


@pytest.mark.parametrize("turn", [0.7, 1e-4, 0, math.pi / 2, math.pi])
def test_gradients_match_finite_differences_even_where_edges_are_parallel(turn):
    a = random_boxes(12, 7, 20)
    a[:4, 4] = 0
    b = random_boxes(12, 8, 20)
    b[:, 4] = a[:, 4] + turn
    assert (box_iou_rotated(a, b, aligned=True) > 0).sum() >= 10
    inputs = a.requires_grad_(), b.requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: box_iou_rotated(a, b, aligned=True), inputs, atol=1e-7)


@pytest.mark.parametrize("turn", [1e-7, 0, math.pi / 2])
def test_float32_gradients_stay_accurate_where_edges_are_parallel(turn):
    a, b = random_boxes(200, 7, 20).float(), random_boxes(200, 8, 20).float()
    b[:, 4] = a[:, 4] + turn
    gradient = torch.func.grad(lambda pair: box_iou_rotated(*pair, aligned=True).sum())
    pair = torch.stack([a, b])
    assert_near(gradient(pair), gradient(pair.double()), 1e-4)


def upright_boxes(count, seed):
    boxes = random_boxes(count, seed)
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]], 1)


@pytest.mark.parametrize("shape", [(20, 9000), (9000, 20), (0, 3), (3, 0)], ids=str)
def test_horizontal_iou_matches_torchvision(shape):
    a, b = upright_boxes(shape[0], 1), upright_boxes(shape[1], 2)
    assert_close(box_iou(a, b), torchvision.ops.box_iou(a, b))
    assert_close(box_iou(a[:, None], b, aligned=True), torchvision.ops.box_iou(a, b))


def test_horizontal_iou_is_differentiable():
    inputs = upright_boxes(6, 1).requires_grad_(), upright_boxes(6, 2).requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: box_iou(a[:, None], b, aligned=True), inputs)


def test_empty_and_inverted_horizontal_boxes_overlap_nothing():
    a = torch.tensor([[1.0, 1, 1, 1], [1, 0, 1, 4], [3, 3, 1, 1], [4, 0, 0, 4], [0, 0, 4, 4]], requires_grad=True)
    iou = box_iou(a[:4, None], a, aligned=True)
    iou.sum().backward()
    assert not iou.any() and not box_iou(a[:4], a).any() and a.grad.isfinite().all()


@pytest.mark.parametrize(("iou", "columns"), [(box_iou, 4), (box_iou_rotated, 5)])
@pytest.mark.parametrize("place", ["meta", "cuda"])
def test_iou_stays_on_its_device_and_never_reads_values(iou, columns, place):
    with FakeTensorMode() if place == "cuda" else torch.no_grad():
        a, b = torch.empty(3, columns, device=place), torch.empty(7, columns, device=place)
        results = [iou(a, b), iou(a.unsqueeze(1), b, aligned=True)]
        if columns == 5:
            results.append(portable.pairwise_rotated_iou(a, b))
    assert all(result.shape == (3, 7) and result.device.type == place for result in results)


@pytest.mark.parametrize(
    ("iou", "a", "b", "aligned", "message"),
    [
        (box_iou_rotated, (3, 4), (3, 5), False, r"a must have shape \[G, 5\], not \[3, 4\]"),
        (box_iou_rotated, (3, 5), (2, 3, 5), False, r"b must have shape \[N, 5\]"),
        (box_iou_rotated, (3, 5), (4, 5), True, "must broadcast"),
        (box_iou, (3, 5), (3, 4), True, r"a must have shape \[\.\.\., 4\]"),
        (box_iou, (), (3, 4), True, "a must have shape"),
    ],
)
def test_wrong_shapes_are_refused(iou, a, b, aligned, message):
    with pytest.raises(ValueError, match=message):
        iou(torch.ones(a), torch.ones(b), aligned)


def test_boxes_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="a on cpu, b on meta"):
        box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5, device="meta"))
