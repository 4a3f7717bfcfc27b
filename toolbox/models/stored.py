"""Sets a model up as stored weights were trained, where its config alone would now build another."""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from toolbox.models.base import Model
from toolbox.models.coders import ElongationCoder
from toolbox.models.heads import DETRHead

logger = logging.getLogger(__name__)

NORMALISATION = "data_preprocessor.defaults"
QUERIES = "head.queries.weight"


def suit_normalisation(model: Model, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights to load. The normalisation goes with the backbone, and is ImageNet's where none is stored."""
    own = model.state_dict()
    backbone = [name for name in own if name.startswith("backbone.")]
    if NORMALISATION not in own:
        return dict(weights)
    if any(getattr(weights.get(name), "shape", None) != own[name].shape for name in backbone):
        return {**weights, NORMALISATION: own[NORMALISATION]}
    if NORMALISATION not in weights:
        model.data_preprocessor.default_to(None)
    return dict(weights)


def suit_queries(model: Model, weights: Mapping[str, Tensor], exactly: bool) -> dict[str, Tensor]:
    """The weights to load. DETR learns each query, and more crowded data asks for more than may be stored.

    The model gets `exactly` those that are stored or else keeps its number, and any others start afresh.
    """
    head, stored = getattr(model, "head", None), weights.get(QUERIES)
    if not isinstance(head, DETRHead) or stored is None or stored.shape[1:] != head.queries.weight.shape[1:]:
        return dict(weights)
    own = head.queries.weight.detach()
    if len(stored) > len(own) and not exactly:
        logger.warning("Of %d learnt queries, %d are kept. model.head.num_queries keeps more.", len(stored), len(own))
    if exactly and len(stored) != len(own):
        head.queries = nn.Embedding.from_pretrained(stored.to(own.device), freeze=False)
    return {**weights, QUERIES: stored if exactly else torch.cat([stored, own[len(stored) :].cpu()])[: len(own)]}


def suit_coders(model: Model, weights: Mapping[str, Tensor]) -> None:
    """Shorten each `ElongationCoder`, and the layers that predict its codes, if `weights` have its first code size."""
    for place, head in model.named_modules():
        coder = getattr(head, "coder", None)
        if not isinstance(coder, ElongationCoder) or coder.code_size == coder.FIRST_CODE_SIZE:
            continue
        # YOLO predicts an anchor's objectness and classes in the same layer as its codes.
        shared = getattr(head, "rows_before_classes", 0)
        beside = shared and shared - coder.code_size + head.num_classes
        stored_rows, own_rows = coder.FIRST_CODE_SIZE + beside, coder.code_size + beside
        for name, layer in head.named_modules(prefix=place):
            stored = weights.get(f"{name}.weight")
            if stored is None or not isinstance(layer, nn.Conv2d | nn.Linear):
                continue
            if len(stored) * own_rows == len(layer.weight) * stored_rows:
                _keep_rows(layer, len(stored))
                coder.code_size = coder.FIRST_CODE_SIZE
        if shared:
            head.rows_before_classes = model.rows_before_classes = coder.code_size + 1


def _keep_rows(layer: nn.Conv2d | nn.Linear, rows: int) -> None:
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", rows)
    for name, parameter in list(layer.named_parameters(recurse=False)):
        setattr(layer, name, nn.Parameter(parameter.detach()[:rows].clone(), parameter.requires_grad))
