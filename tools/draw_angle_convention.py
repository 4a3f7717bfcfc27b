"""Draw docs/images/angle-convention.png. The boxes come from the operator that the models use."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Polygon
from PIL import Image

from toolbox.ops import rbox_to_polygon

OUTPUT = Path(__file__).resolve().parents[1] / "docs" / "images" / "angle-convention.png"
INK, FAINT, BOX, ANGLE = "#181c25", "#7b8494", "#1f63f0", "#d9540b"
CX, CY, W, H = 120, 90, 130, 56


def arrow(axes: Axes, start: np.ndarray | tuple, end: np.ndarray | tuple, colour: str, style: str = "-|>") -> None:
    properties = {"arrowstyle": style, "color": colour, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tuple(end), tuple(start), arrowprops=properties, annotation_clip=False)


def write(axes: Axes, place: np.ndarray | tuple, text: str, colour: str = INK) -> None:
    axes.text(*place, text, color=colour, ha="center", va="center", size=11)


def draw_panel(axes: Axes, angle: float, title: str) -> None:
    axes.set(xlim=(-16, 260), ylim=(190, -16), aspect="equal")
    axes.set_axis_off()
    axes.set_title(title, color=INK, size=12)
    for end, place, name in [((240, 0), (249, 0), "x"), ((0, 172), (0, 181), "y")]:
        arrow(axes, (0, 0), end, INK)
        write(axes, place, name)
    axes.plot([CX, CX, 0], [0, CY, CY], ":", color=FAINT, linewidth=1)
    axes.plot(CX, CY, "o", color=INK, markersize=4, zorder=3)
    for place, name in [((-7, -8), "0"), ((CX, -9), "cx"), ((-11, CY), "cy")]:
        write(axes, place, name)

    corners = rbox_to_polygon(torch.tensor([CX, CY, W, H, angle])).numpy()
    axes.add_patch(Polygon(corners, facecolor=f"{BOX}1c", edgecolor=BOX, linewidth=2))
    centre, along = corners.mean(0), (corners[1] - corners[0]) / W
    for name, side in [("w", corners[[2, 3]] if angle > 0 else corners[[0, 1]]), ("h", corners[[3, 0]])]:
        outward = side.mean(0) - centre
        outward /= np.linalg.norm(outward)
        arrow(axes, *(side + 8 * outward), BOX, "<|-|>")
        write(axes, side.mean(0) + 17 * outward, name, BOX)

    # The arc ends where the drawn box points, so a wrong sign in the operator would show.
    turn, radius = np.arctan2(along[1], along[0]), 92
    for ray in ([1, 0], along):
        axes.plot(*np.stack([centre, centre + (radius + 14) * np.array(ray)]).T, "--", color=ANGLE, linewidth=1)
    low, high = sorted([0, np.degrees(turn)])
    axes.add_patch(Arc(centre, 2 * radius, 2 * radius, theta1=low, theta2=high, color=ANGLE, linewidth=1.5))
    middle, near_end, end = (np.array([np.cos(share * turn), np.sin(share * turn)]) for share in (0.5, 0.9, 1))
    arrow(axes, centre + radius * near_end, centre + radius * end, ANGLE)
    write(axes, centre + (radius + 22) * middle, "angle", ANGLE)


def main() -> None:
    figure = Figure(figsize=(9, 3.7), dpi=130)
    figure.subplots_adjust(left=0.02, right=0.98, bottom=0.02, top=0.88, wspace=0.06)
    left, right = figure.subplots(1, 2)
    draw_panel(left, np.pi / 6, "angle = +π/6: clockwise on screen")
    draw_panel(right, -np.pi / 6, "angle = \N{MINUS SIGN}π/6: anticlockwise")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    OUTPUT.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").quantize(128).save(OUTPUT, optimize=True)


if __name__ == "__main__":
    main()
