"""The outline of each class: [P, 2] points that touch all four sides of the square from -0.5 to 0.5."""

import numpy as np


def _ring(count: int, radii: float | np.ndarray = 1.0, start: float = -90, sweep: float = 360) -> np.ndarray:
    angles = np.radians(start + sweep * np.arange(count) / count)
    return (radii * np.stack([np.cos(angles), np.sin(angles)])).T


def _mirrored(half: np.ndarray) -> np.ndarray:
    """A closed outline from the half of it that lies on one side of the x axis."""
    return np.concatenate([half, half[::-1] * [1, -1]])


def _filling_the_square(outlines: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: (points - points.min(0)) / np.ptp(points, axis=0) - 0.5 for name, points in outlines.items()}


_CIRCLE = _ring(64)
_SQUARE = _ring(4, start=45)
_WEIGHT = _ring(24, start=180, sweep=170) - [1.7, 0]

COMPACT = _filling_the_square(
    {
        "circle": _CIRCLE,
        "square": _SQUARE,
        "triangle": _ring(3),
        "star": _ring(10, np.tile([1, 0.46], 5)),
    }
)
# These lie along x, and are stretched that way.
ELONGATED = _filling_the_square(
    {
        "ellipse": _CIRCLE,
        "bar": _SQUARE,
        "arrow": _mirrored(np.array([[0, 0.36], [0.6, 0.36], [0.6, 1], [1, 0]])),
        "dumbbell": _mirrored(np.concatenate([_WEIGHT, _WEIGHT[::-1] * [-1, 1]])),
    }
)
