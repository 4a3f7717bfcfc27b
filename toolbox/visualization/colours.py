"""A colour for each class, the same in every picture."""

from colorsys import hsv_to_rgb

Colour = tuple[int, ...]  # red, green and blue, from 0 to 255

# Most datasets have few classes, so the first colours are the furthest apart.
PALETTE = bytes.fromhex(
    "1f63f0 e8283c ffc21a 00b884 9537e8 ff7a14 1fd3f0 f557c0 9be022 0b7285 "
    "9c4a12 b9a5ff 1c7a2e ffb0a0 25308f a3125f 8af0c8 857a00 f5f07a 5c6778"
)
GOLDEN_RATIO = 0.618034  # of a turn: steps of this size keep any run of hues apart


def class_colour(label: int) -> Colour:
    if 0 <= label < len(PALETTE) // 3:
        return tuple(PALETTE[3 * label : 3 * label + 3])
    saturation, value = [(0.85, 0.95), (0.5, 1.0), (0.9, 0.65)][label % 3]
    return tuple(round(255 * channel) for channel in hsv_to_rgb(label * GOLDEN_RATIO % 1, saturation, value))


def ink_on(colour: Colour) -> Colour:
    """Near-black or white, whichever reads better on this colour."""
    red, green, blue = ((channel / 255) ** 2.2 for channel in colour)
    return (16, 18, 24) if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.23 else (255, 255, 255)
