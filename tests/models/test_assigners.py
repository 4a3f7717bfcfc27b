"""Each assigner against a plain loop over objects and priors."""

import math
import subprocess
import sys

import pytest
import shapely
import torch

from toolbox.models.assigners import ATSSAssigner, FCOSAssigner, MaxIoUAssigner, Positives, base
from toolbox.models.priors import AnchorGenerator, MlvlPointGenerator
from toolbox.structures import HORIZONTAL, ROTATED, Targets

MAPS = [torch.zeros(1, 1, 12, 12), torch.zeros(1, 1, 6, 6), torch.zeros(1, 1, 3, 3)]
STRIDES = (8, 16, 32)
BACKGROUND, IGNORED = -1, -2


@pytest.fixture(params=[HORIZONTAL, ROTATED], ids=lambda box_type: box_type.name)
def box_type(request):
    return request.param


@pytest.fixture(params=[1, 2**20], ids=["one object at a time", "all at once"])
def targets(request, box_type, monkeypatch):
    monkeypatch.setattr(base, "PAIRS_ON_CPU", request.param)
    generator = torch.Generator().manual_seed(1)
    boxes = []
    for count in (7, 0, 3):
        box = torch.rand(count, 5, generator=generator) * torch.tensor([80, 80, 120, 50, 3]) + 8
        boxes.append(box if box_type is ROTATED else HORIZONTAL.from_centres(box[:, :2], box[:, 2:4]))
    return Targets.pad(boxes, [torch.zeros(len(image), dtype=torch.long) for image in boxes])


def polygons(box_type, boxes):
    return shapely.polygons(box_type.corners(boxes.double()).numpy())


def shapely_iou(box_type, a, b):
    first, second = polygons(box_type, a)[:, None], polygons(box_type, b)[None]
    shared = shapely.area(shapely.intersection(first, second))
    return torch.tensor(shared / (shapely.area(first) + shapely.area(second) - shared))


def check(assigner, priors, targets, by_loop):
    match = assigner(priors, targets)
    found = torch.where(match.positive, match.index, torch.where(match.ignored, IGNORED, BACKGROUND))
    assert match.positive.any()
    for image, row in enumerate(found.tolist()):
        boxes = targets.boxes[image][targets.valid[image]]
        assert row == (by_loop(boxes) if len(boxes) else [BACKGROUND] * len(priors))


def test_max_iou(box_type, targets):
    priors = AnchorGenerator(STRIDES, box_type, scales_per_octave=1)(MAPS)

    def by_loop(boxes):
        iou = shapely_iou(box_type, boxes, priors.boxes)
        best, owner = iou.max(0)
        result = torch.where(best >= 0.5, owner, torch.where(best >= 0.4, IGNORED, BACKGROUND))
        for index, row in enumerate(iou):
            result[row > row.max() - 1e-6] = index
        return result.tolist()

    check(MaxIoUAssigner(), priors, targets, by_loop)


@pytest.mark.parametrize("center_sampling", [True, False])
def test_fcos(box_type, targets, center_sampling):
    priors = MlvlPointGenerator(STRIDES, box_type)(MAPS)
    ranges = {8: (0, 64), 16: (64, 128), 32: (128, math.inf)}

    def by_loop(boxes):
        result = []
        for x, y, stride in priors.points.tolist():
            holders = []
            for index, box in enumerate(boxes):
                (cx, cy), (w, h) = box_type.centres(box).tolist(), box_type.sizes(box).tolist()
                angle = float(box[4]) if box_type is ROTATED else 0
                local = complex(x - cx, y - cy) * complex(math.cos(angle), -math.sin(angle))
                sides = w / 2 + local.real, w / 2 - local.real, h / 2 + local.imag, h / 2 - local.imag
                central = not center_sampling or max(abs(local.real), abs(local.imag)) < 1.5 * stride
                if min(sides) > 0 and central and ranges[stride][0] <= max(sides) <= ranges[stride][1]:
                    holders.append((w * h, index))
            result.append(min(holders)[1] if holders else BACKGROUND)
        return result

    check(FCOSAssigner(center_sampling=center_sampling), priors, targets, by_loop)


def test_atss(box_type, targets):
    priors = MlvlPointGenerator(STRIDES, box_type)(MAPS)

    def by_loop(boxes):
        iou, outlines = shapely_iou(box_type, boxes, priors.boxes), polygons(box_type, boxes)
        claims = torch.zeros_like(iou)
        for index, box in enumerate(boxes):
            by_distance = (priors.centres - box_type.centres(box)).norm(dim=1).argsort().tolist()
            near = [n for level in range(3) for n in [n for n in by_distance if priors.levels[n] == level][:9]]
            for n in near:
                inside = outlines[index].contains(shapely.Point(priors.centres[n]))
                if inside and iou[index, n] >= iou[index, near].mean() + iou[index, near].std():
                    claims[index, n] = iou[index, n]
        return torch.where(claims.amax(0) > 0, claims.argmax(0), BACKGROUND).tolist()

    check(ATSSAssigner(), priors, targets, by_loop)


def one_object(box, ignored=False):
    return Targets.pad([torch.tensor([box], dtype=torch.float32)], [torch.tensor([0])], [torch.tensor([ignored])])


@pytest.mark.parametrize("assigner", [FCOSAssigner, ATSSAssigner])
def test_an_object_between_the_points_gets_the_nearest_on_request(assigner):
    priors, tiny = MlvlPointGenerator(STRIDES, HORIZONTAL)(MAPS), one_object([29, 29, 32, 32])
    assert not assigner()(priors, tiny).positive.any()
    assert priors.points[assigner(match_low_quality=True)(priors, tiny).positive[0]].tolist() == [[28, 28, 8]]


def test_upright_anchors_match_the_rectangle_around_a_thin_diagonal_object():
    priors = AnchorGenerator(STRIDES, ROTATED, scales_per_octave=1, ratios=[1])(MAPS)
    diagonal = one_object([48, 48, 86, 4, math.pi / 4])  # it spans 64 x 64
    assert not MaxIoUAssigner(match_low_quality=False)(priors, diagonal).positive.any()
    match = MaxIoUAssigner(pos_iou_thr=0.9, match_low_quality=False, match_enclosing=True)(priors, diagonal)
    assert priors.boxes[match.positive[0]].tolist() == [[48, 48, 64, 64, 0]]


@pytest.mark.parametrize("assigner", [FCOSAssigner, ATSSAssigner, MaxIoUAssigner])
def test_a_crowd_is_neither_object_nor_background(assigner):
    priors = MlvlPointGenerator(STRIDES, HORIZONTAL)(MAPS)
    match = assigner()(priors, one_object([0, 0, 30, 200], ignored=True))
    assert not match.positive.any()
    assert torch.equal(match.ignored[0], priors.centres[:, 0] < 30)


def test_positives_give_the_same_sums_compact_or_not():
    positive, values, per_prior = torch.rand(2, 9) < 0.4, torch.rand(2, 9, 3), torch.rand(9, 3)
    expected = (values * per_prior)[positive].sum()
    for compact in (True, False):
        rows = Positives(positive, compact)
        assert ((rows.of(values) * rows.of_priors(per_prior)).sum(1) @ rows.weight) == pytest.approx(expected)


MEASURE = """
import re, torch
from toolbox.models.assigners import ATSSAssigner, FCOSAssigner, MaxIoUAssigner
from toolbox.models.priors import AnchorGenerator
from toolbox.structures import ROTATED, Targets

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

priors = AnchorGenerator((8,), ROTATED)([torch.zeros(1, 1, 150, 150)])
boxes = torch.rand(2000, 5) * torch.tensor([1200, 1200, 60, 30, 3]) + 5
targets = Targets.pad([boxes], [torch.zeros(2000, dtype=torch.long)])
before = megabytes("VmRSS")
for assigner in (MaxIoUAssigner(), ATSSAssigner(), FCOSAssigner()):
    assert len(priors) > 200_000 and assigner(priors, targets).positive.sum() > 1000
print(megabytes("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.long
def test_assigning_2000_objects_to_200000_anchors_takes_under_500_mb():
    assert float(subprocess.check_output([sys.executable, "-c", MEASURE])) < 500
