"""Backbones return a tuple of feature maps, and describe them in `out_channels` and `strides`."""

from toolbox.models.backbones.cspnext import CSPNeXt
from toolbox.models.backbones.darknet import Darknet, DarknetTiny
from toolbox.models.backbones.dinov2 import DINOv2
from toolbox.models.backbones.hgnet import HGNetV2
from toolbox.models.backbones.layer_graph import LayerGraph
from toolbox.models.backbones.mini_vgg import MiniVGG
from toolbox.models.backbones.mobilenet import MobileNetV4
from toolbox.models.backbones.plain import PlainConvNet
from toolbox.models.backbones.resnet import ResNet, ResNetV1d
from toolbox.models.backbones.timm_backbone import TIMMBackbone

__all__ = [
    "CSPNeXt",
    "DINOv2",
    "Darknet",
    "DarknetTiny",
    "HGNetV2",
    "LayerGraph",
    "MiniVGG",
    "MobileNetV4",
    "PlainConvNet",
    "ResNet",
    "ResNetV1d",
    "TIMMBackbone",
]
