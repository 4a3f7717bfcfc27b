"""Lets any head use any box loss."""

from torch import Tensor, nn

from toolbox.models.coders import Coder


def box_loss(loss: nn.Module, coder: Coder, reference: Tensor, codes: Tensor, boxes: Tensor) -> Tensor:
    """[P]: the loss of predicted `codes` against the true `boxes`.

    A loss says what it compares in its attribute `compares`:

    - "codes" (the default): `loss(codes, true_codes)`
    - "boxes": `loss(decoded_boxes, true_boxes)`
    - "both": `loss(codes, true_codes, decoded_boxes, true_boxes)`
    """
    compares = getattr(loss, "compares", "codes")
    pairs: list[Tensor] = []
    if compares != "boxes":
        pairs += [codes, coder.encode(reference, boxes)]
    if compares != "codes":
        pairs += [coder.decode(reference, codes), boxes]
    values = loss(*pairs)
    return values.sum(1) if values.ndim == 2 else values
