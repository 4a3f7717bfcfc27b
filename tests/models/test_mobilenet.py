import timm
import torch
from torch import nn

from toolbox.models.backbones import MobileNetV4


def test_it_gives_timms_maps_from_timms_weights(tmp_path):
    torch.manual_seed(0)
    theirs, images = timm.create_model("mobilenetv4_conv_small"), torch.randn(2, 3, 64, 96)
    for layer in (each for each in theirs.modules() if isinstance(each, nn.BatchNorm2d)):
        layer.momentum = 1
        nn.init.normal_(layer.bias, std=0.2)
    theirs(images)  # which gives the norms their statistics
    torch.save(theirs.state_dict(), file := tmp_path / "timm.pth")
    ours = MobileNetV4(init_cfg={"checkpoint": str(file)}).eval()
    ours.init_weights()
    stem = theirs.eval().bn1(theirs.conv_stem(images))
    torch.testing.assert_close(ours(images), [theirs.blocks[:end](stem) for end in (2, 3, 4)], atol=2e-3, rtol=1e-3)
    assert ours.strides == (8, 16, 32)
