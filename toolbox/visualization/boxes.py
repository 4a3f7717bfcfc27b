"""Labelled or detected boxes drawn on an image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from toolbox.visualization.captions import class_colour, draw_captions, draw_legend
from toolbox.visualization.pictures import enlarged
from toolbox.visualization.text import text_mask

if TYPE_CHECKING:
    from toolbox.structures import Detections, Fields

FRACTION_BITS = 4  # OpenCV draws between pixels in fixed point
FAINT = 0.7  # opacity
FARTHEST = 2**20  # pixels; keeps wild boxes within that fixed point's range


def draw_boxes(
    image: np.ndarray,
    corners: np.ndarray,
    labels: np.ndarray | Sequence[int],
    classes: Sequence[str],
    scores: np.ndarray | Sequence[float] | None = None,
    *,
    min_side: int = 0,
    fields: "Fields | None" = None,
) -> np.ndarray:
    """A copy of `image` [H, W, 3] with `corners` [K, 4, 2] outlined in their classes' colours, above their `fields`.

    The image is first enlarged if its longer side is under `min_side`. Boxes are captioned where there is
    room, best score first. If any goes without, a legend names the colours and counts the boxes.
    """
    picture = enlarged(image, min_side)
    size = np.array(picture.shape[1::-1])
    for field in scaled(fields, size / image.shape[1::-1], picture).typed().values() if fields else ():
        field.draw(picture, [class_colour(label) for label in np.asarray(labels).tolist()])
    corners = np.asarray(corners, np.float64).reshape(-1, 4, 2) * size / image.shape[1::-1]
    visible = (np.isfinite(corners).all(1) & (corners.max(1) >= 0) & (corners.min(1) <= size)).all(1)
    order = np.arange(len(corners)) if scores is None else np.argsort(-np.asarray(scores), kind="stable")
    order = order[visible[order]]
    if not len(order):
        return picture
    corners, shown = corners[order].clip(-FARTHEST, FARTHEST), np.asarray(labels)[order].tolist()

    widths = _line_widths(corners, size.max())
    _outline(picture, corners, shown, widths.tolist())

    texts = [classes[label] for label in shown]
    if scores is not None:
        texts = [f"{name} {scores[index]:.2f}" for name, index in zip(texts, order, strict=True)]
    if not draw_captions(picture, corners, shown, texts, widths).all():
        counts = Counter(shown).most_common()
        draw_legend(picture, {label: f"{classes[label]} \N{MULTIPLICATION SIGN}{n}" for label, n in counts})
    return picture


def draw_detections(
    image: np.ndarray, detections: "Detections", classes: Sequence[str], *, min_side: int = 0
) -> np.ndarray:
    """`draw_boxes` for all of `detections`, of either box type and on any device. Other branches are drawn faintly."""
    picture = enlarged(image, min_side)
    zoom = np.divide(picture.shape[1::-1], image.shape[1::-1])
    for branch in detections.branches.values():
        outlined = picture.copy()
        _outline(outlined, _corners(branch) * zoom, branch.labels.tolist(), [1] * len(branch))
        cv2.addWeighted(picture, 1 - FAINT, outlined, FAINT, 0, dst=picture)
    scores, fields = detections.scores.detach().cpu().double().numpy(), scaled(detections.fields, zoom, picture)
    return draw_boxes(picture, _corners(detections) * zoom, detections.labels.tolist(), classes, scores, fields=fields)


def draw_tracks(
    image: np.ndarray,
    corners: np.ndarray,
    ids: Sequence[int],
    names: Sequence[str],
    fields: "Fields",
    tally: Mapping[str, Any],
) -> np.ndarray:
    """Each keeps its colour from frame to frame."""
    captions: Any = {number: f"{name} {number}" for number, name in zip(ids, names, strict=True)}
    picture = draw_boxes(image, corners, ids, captions, fields=fields)
    lines = [f"{name} \N{MULTIPLICATION SIGN}{count}" for name, count in tally.get("counts", {}).items()]
    if "line" in tally:
        start, end = np.clip(tally["line"], -FARTHEST, FARTHEST).astype(int).reshape(2, 2).tolist()
        for colour, width in ((0, 4), (255, 2)):
            cv2.arrowedLine(picture, start, end, (colour,) * 3, width, cv2.LINE_AA, tipLength=0.03)
        lines += [f"crossed to the {side}: {sum(own.values())}" for side, own in tally["crossings"].items()]
    mask = text_mask(", ".join(lines)[:200] or " ", max(len(picture) // 28, 12))[: len(picture), : picture.shape[1]]
    picture[-len(mask) :, : mask.shape[1]] = mask[..., None]
    return picture


def scaled(fields: "Fields", zoom: np.ndarray | float, picture: np.ndarray, origin: np.ndarray | int = 0) -> "Fields":
    """For a `picture` that is `zoom` times the size of their image, from its pixel `origin` on."""
    matrix = np.diag([*np.broadcast_to(zoom, 2), 1.0])
    matrix[:2, 2] = -np.multiply(zoom, origin)
    return fields.to("cpu").transformed(matrix, picture.shape[1::-1])


def _corners(detections: "Detections") -> np.ndarray:
    return detections.box_type.corners(detections.boxes.detach().cpu().double()).numpy()


def _outline(picture: np.ndarray, corners: np.ndarray, labels: Sequence[int], widths: Sequence[int]) -> None:
    """The first box ends up on top."""
    # OpenCV puts whole numbers at the centres of pixels, and we put them at the corners.
    outlines = ((corners.clip(-FARTHEST, FARTHEST) - 0.5) * 2**FRACTION_BITS).round().astype(np.int32)
    for outline, label, width in reversed(list(zip(outlines, labels, widths, strict=True))):
        cv2.polylines(picture, [outline], True, class_colour(label), width, cv2.LINE_AA, FRACTION_BITS)


def _line_widths(corners: np.ndarray, longer_side: int) -> np.ndarray:
    """[K] pixels: wide enough to see with the whole picture on a screen, unless that would fill the box."""
    shorter_sides = np.linalg.norm(corners[:, 1:3] - corners[:, :2], axis=-1).min(1)
    return np.minimum(1.3 + longer_side / 900, shorter_sides / 16).round().clip(1).astype(int)
