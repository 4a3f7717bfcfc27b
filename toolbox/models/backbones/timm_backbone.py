"""Any timm model that can return feature maps."""

import logging
from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, nn

from toolbox.arguments import Spec, require
from toolbox.errors import did_you_mean, one_line
from toolbox.models.backbones.pretrained import download_failed, locate_weights, pretrained_source
from toolbox.models.layers import keep_norms_frozen
from toolbox.registry import BACKBONES

logger = logging.getLogger(__name__)


@BACKBONES.register_module()
class TIMMBackbone(nn.Module):
    """A timm model by name, such as "convnext_tiny".

    By default it returns the maps of stride 4 and more, as ResNet does. `pretrained=True` takes
    timm's own weights, and `init_cfg` names others. `model_args` go to `timm.create_model`.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = False,
        out_indices: Sequence[int] | None = None,
        norm_eval: bool = False,
        model_args: Spec | None = None,
        init_cfg: Spec | None = None,
    ) -> None:
        import timm

        super().__init__()
        # Prefixes such as "hf-hub:" and these arguments would make opening a checkpoint fetch or read files.
        require(
            ":" not in model_name and timm.is_model(model_name),
            f"timm has no model {model_name!r}.{did_you_mean(model_name, timm.list_models())}".rstrip("."),
        )
        self.arguments = dict(model_args or {})
        reads_files = [key for key in self.arguments if key.startswith(("pretrained", "checkpoint", "cache"))]
        require(not reads_files, f"name weights in init_cfg, not in model_args {reads_files}")
        self.model_name, self.pretrained, self.norm_eval = model_name, pretrained, norm_eval
        self.source = pretrained_source(init_cfg)

        if out_indices is not None:
            self.arguments["out_indices"] = tuple(out_indices)
        try:
            self.timm_model = self._create()
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"timm cannot take feature maps from {model_name!r}: {one_line(error)}") from error
        info = self.timm_model.feature_info
        self.kept = [i for i, stride in enumerate(info.reduction()) if stride >= 4 or out_indices is not None]
        self.out_channels = tuple(info.channels()[i] for i in self.kept)
        self.strides = tuple(info.reduction()[i] for i in self.kept)
        self.channels_come_last = getattr(self.timm_model, "output_fmt", "NCHW") == "NHWC"
        self.train()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = self.timm_model(x)
        return tuple(maps[i].permute(0, 3, 1, 2) if self.channels_come_last else maps[i] for i in self.kept)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.norm_eval:
            keep_norms_frozen(self)
        return self

    def init_weights(self) -> None:
        if not (self.pretrained or self.source):
            return
        # timm knows how each family's files map to its feature extractor, so it loads a twin.
        overlay = {"file": str(locate_weights(self.source))} if self.source else None
        try:
            twin = self._create(pretrained=True, pretrained_cfg_overlay=overlay)
        except Exception as error:
            raise download_failed(self.source or self.model_name, error) from error
        self.timm_model.load_state_dict(twin.state_dict())
        logger.info("Backbone weights: %s", self.source or self.model_name)

    def _create(self, **options: Any) -> Any:
        import timm

        return timm.create_model(self.model_name, features_only=True, **self.arguments, **options)
