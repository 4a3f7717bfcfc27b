"""How large data may be. Each limit lies far above real use, and keeps a damaged file from taking the machine."""

from toolbox.errors import InputError

MAX_PIXELS = 50_000**2
MAX_RASTER_PIXELS = 500_000**2  # of one that is read in windows
MAX_COORDINATE = 1e9
MAX_OBJECTS = 250_000  # in one image
MAX_CLASSES = 100_000
MAX_NESTING = 100

MAX_SPLIT_BYTES = 16 * 2**30  # a file with the labels of many images
MAX_IMAGE_LABEL_BYTES = 2**30  # a file or record for one image, which it may embed
MAX_TEXT_LABEL_BYTES = 2**27  # lines of text for one image
MAX_SETTINGS_BYTES = 2**22  # a file that names classes or splits


def check_bytes(size: int, limit: int, place: object) -> None:
    if size > limit:
        raise InputError(
            f"{place}: {size:,} bytes is over the limit of {limit:,} for its kind. Divide it, or export it again."
        )


def check_pixels(place: object, size: tuple[int, int], limit: int = MAX_PIXELS) -> None:
    if size[0] * size[1] > limit:
        raise InputError(
            f"{place}: {size[0]} x {size[1]} is over the limit of {limit:,} pixels. Cut the image into parts."
        )


def check_objects(count: int, place: object) -> None:
    if count > MAX_OBJECTS:
        raise InputError(f"{place}: over the limit of {MAX_OBJECTS:,} objects in one image. Cut the image into parts.")


def check_nesting(depth: int, place: object) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"{place}: nested deeper than the limit of {MAX_NESTING} levels. Export the labels again.")
