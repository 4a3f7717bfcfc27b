import math

import pytest
import shapely
import torch
import torchvision.ops
from torch.distributions import MultivariateNormal, kl_divergence

from toolbox import ops
from toolbox.errors import InputError
from toolbox.models.coders import DeltaXYWHTRBBoxCoder
from toolbox.models.losses import box_loss
from toolbox.registry import LOSSES


def loss(name, **arguments):
    return LOSSES.build({"type": name, **arguments})


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def horizontal(count):
    corner = torch.rand(count, 2) * 40
    return torch.cat([corner, corner + 1 + torch.rand(count, 2) * 40], 1)


def rotated(count):
    return torch.rand(count, 5) * torch.tensor([20, 20, 40, 20, 6]) + torch.tensor([0, 0, 5, 5, -3])


@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (0.5, 0.7), (0, 0.5)])
def test_focal_loss_equals_torchvision(gamma, alpha):
    logits, targets = torch.randn(50, 4) * 5, (torch.rand(50, 4) < 0.3).float()
    expected = torchvision.ops.sigmoid_focal_loss(logits, targets, alpha, gamma)
    torch.testing.assert_close(loss("FocalLoss", gamma=gamma, alpha=alpha)(logits, targets), expected)


def test_focal_loss_has_a_finite_gradient_when_it_is_certain():
    logits = torch.tensor([200.0, -200.0, 200.0], requires_grad=True)
    loss("FocalLoss", gamma=0.5)(logits, torch.tensor([1.0, 0.0, 0.0])).sum().backward()
    torch.testing.assert_close(logits.grad, torch.tensor([0, 0, 0.75]))


def test_cross_entropy_on_paper():
    logits, target = torch.tensor([[0.0, math.log(3)]]), torch.tensor([[0.0, 1.0]])
    assert loss("CrossEntropyLoss")(logits, target)[0].tolist() == pytest.approx([math.log(2), math.log(4 / 3)])
    assert loss("CrossEntropyLoss", use_sigmoid=False)(logits, target).sum() == pytest.approx(math.log(4 / 3))


def test_l1_and_smooth_l1_on_paper():
    errors, zero = torch.tensor([0.25, -2.0]), torch.zeros(2)
    assert loss("L1Loss", loss_weight=2)(errors, zero).tolist() == [0.5, 4]
    assert loss("SmoothL1Loss", beta=0.5)(errors, zero).tolist() == [0.0625, 1.75]


def test_giou_loss_equals_torchvision():
    a, b = horizontal(200), horizontal(200)
    torch.testing.assert_close(loss("GIoULoss")(a, b), torchvision.ops.generalized_box_iou_loss(a, b))


def test_iou_loss_equals_shapely_on_rotated_boxes():
    a, b = rotated(100), rotated(100)
    first, second = (shapely.polygons(ops.rbox_to_polygon(boxes).numpy()) for boxes in (a, b))
    iou = torch.tensor(shapely.area(shapely.intersection(first, second)) / shapely.area(shapely.union(first, second)))
    for mode, expected in (("linear", 1 - iou), ("square", 1 - iou**2), ("log", -iou.clamp(min=1e-6).log())):
        torch.testing.assert_close(loss("RotatedIoULoss", mode=mode)(a, b), expected.float(), atol=1e-3, rtol=1e-3)


def test_kld_loss_equals_the_divergence_of_torch_distributions():
    def gaussian(boxes):
        cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
        axes = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2) * boxes[:, None, 2:4] / 2
        return MultivariateNormal(boxes[:, :2], axes @ axes.mT)

    a, b = rotated(100), rotated(100)
    expected = 1 - 1 / (1 + kl_divergence(gaussian(a.double()), gaussian(b.double())).log1p())
    torch.testing.assert_close(loss("KLDLoss")(a, b), expected.float())


def test_iou_smooth_l1_has_the_value_of_iou_and_the_direction_of_smooth_l1():
    coder, anchor = DeltaXYWHTRBBoxCoder(), torch.tensor([[0.0, 0, 10, 10, 0]])
    truth = torch.tensor([[0.0, 0, 20, 10, 0]])
    codes = torch.zeros(1, 5, requires_grad=True)
    value = box_loss(loss("IoUSmoothL1Loss"), coder, anchor, codes, truth)
    value.backward()
    assert value.item() == pytest.approx(math.log(2))
    assert codes.grad.sign().tolist() == [[0, 0, -1, 0, 0]]

    swapped = torch.tensor([[0, 0, 0, math.log(2), math.pi / 2]])
    assert box_loss(loss("IoUSmoothL1Loss"), coder, anchor, swapped, truth).item() == pytest.approx(0, abs=1e-5)


AWKWARD = {
    "identical": ([0, 0, 0, 0, 0], [50, 50, 300, 300, 0]),
    "disjoint": ([0, 0, 0, 0, 0], [5000, 5000, 300, 300, 0.3]),
    "size delta of 100": ([0, 0, 100, 100, 0], [50, 50, 300, 300, 0.3]),
    "size delta of -100": ([0, 0, -100, 0, 0], [50, 50, 300, 300, 0.3]),
    "truth of no width": ([0, 0, 0, 0, 0], [50, 50, 0, 300, 0.3]),
    "truth of no area": ([0, 0, 0, 0, 0], [50, 50, 0, 0, 0]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("name", ["SmoothL1Loss", "L1Loss", "IoUSmoothL1Loss", "RotatedIoULoss", "KLDLoss"])
def test_rotated_losses_and_gradients_are_finite(name, case, dtype):
    codes = torch.tensor([AWKWARD[case][0]], dtype=dtype, requires_grad=True)
    anchor, truth = (
        torch.tensor([[50.0, 50, 300, 300, 0]]),
        torch.tensor([AWKWARD[case][1]], dtype=torch.float32),
    )
    with torch.autocast("cpu", torch.float16, enabled=dtype == torch.float16):
        value = box_loss(loss(name), DeltaXYWHTRBBoxCoder(), anchor, codes, truth)
    value.backward()
    assert value.isfinite().all() and codes.grad.isfinite().all()
    assert (value.item() < 1e-3) == (case == "identical")


@pytest.mark.parametrize(
    ("name", "predicted", "truth"),
    [
        ("RotatedIoULoss", [5, 5, 0, 10, 0.2], [5, 5, 8, 10, 0.2]),
        ("KLDLoss", [5, 5, 0, 10, 0.2], [5, 5, 8, 10, 0.2]),
        ("KLDLoss", [5, 5, 0, 0, 0], [5, 5, 0, 0, 0]),
        ("IoULoss", [5, 5, 5, 5], [5, 5, 5, 5]),
        ("GIoULoss", [5, 5, 5, 5], [5, 5, 5, 5]),
    ],
)
def test_a_predicted_box_of_no_width_gives_a_finite_loss_and_gradient(name, predicted, truth):
    boxes = torch.tensor([predicted], dtype=torch.float32, requires_grad=True)
    value = loss(name)(boxes, torch.tensor([truth], dtype=torch.float32))
    value.backward()
    assert value.isfinite().all() and boxes.grad.isfinite().all()


def test_a_loss_that_reduces_is_refused():
    with pytest.raises(InputError, match="MSELoss returns one number"):
        box_loss(torch.nn.MSELoss(), DeltaXYWHTRBBoxCoder(), rotated(2), torch.zeros(2, 5), rotated(2))
