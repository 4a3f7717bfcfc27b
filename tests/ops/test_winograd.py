import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from toolbox.models.layers import conv_block
from toolbox.ops import winograd


@settings(max_examples=40)
@given(sizes=st.tuples(*[st.integers(1, 3)] * 3, st.integers(1, 13), st.integers(1, 13)), biased=st.booleans())
def test_values_and_gradients_are_those_of_a_direct_convolution(sizes, biased):
    images, channels, outputs, height, width = sizes
    torch.manual_seed(0)
    shapes = [(images, channels, height, width), (outputs, channels, 3, 3), *[(outputs,)] * biased]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    ours, direct = winograd.winograd_conv(*[*inputs, None][:3]), F.conv2d(*inputs, padding=1)
    assert_close(ours, direct)
    slope = torch.randn_like(direct)
    assert_close(*(torch.autograd.grad(out.relu_(), inputs, slope) for out in (ours, direct)))


@pytest.mark.parametrize(("side", "stride", "taken"), [(46, 1, True), (45, 1, False), (46, 2, False)])
def test_a_wide_layer_takes_it_on_a_large_map_and_stays_within_rounding(side, stride, taken, monkeypatch):
    monkeypatch.setattr(winograd, "SUITS_THIS_CPU", True)
    torch.manual_seed(0)
    conv, x = conv_block(256, 256, 3, stride).conv, torch.randn(1, 256, side, side).relu()
    out = conv(x)
    assert ("Winograd" in out.grad_fn.name()) == taken
    assert_close(
        out.double(), F.conv2d(x.double(), conv.weight.double(), conv.bias.double(), stride, 1), atol=3e-5, rtol=0
    )
