"""The pixels and sizes of labelled images, whether they are files or lie in a database."""

import numpy as np
from PIL import Image

from toolbox.data.images import image_size, read_image
from toolbox.data.sample import Size
from toolbox.data.text.databases import stored_bytes
from toolbox.data.text.labels import TextLabels
from toolbox.errors import InputError


def read_stored(name: str) -> np.ndarray:
    return read_image(_from_database(name) or name)


def stored_sizes(labels: TextLabels) -> np.ndarray:
    """[N, 2]: upright widths and heights, from the headers, so that a missing image shows before training starts."""
    sizes, problems = np.zeros((len(labels), 2), np.int32), []
    for index in range(len(labels)):
        try:
            sizes[index] = _size(labels.name(index))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(
            f"{labels.source}, split {labels.split!r}: {len(problems)} of {len(labels)} images are missing or"
            " unreadable. Restore them, or remove them from the labels." + "".join(f"\n  {p}" for p in problems[:3])
        )
    return sizes


def _size(name: str) -> Size:
    image = _from_database(name)
    if image is None:
        return image_size(name)
    if image.format == "TIFF" or "exif" in image.info:  # it may be turned, which decoding settles
        return read_image(image).shape[1::-1]
    return image.size


def _from_database(name: str) -> Image.Image | None:
    content = stored_bytes(name)
    if content is None:
        return None
    try:
        image = Image.open(content, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM"))
    except Exception:  # decoders raise nearly every type on damaged bytes
        raise InputError(f"{name}: damaged, or not an image. Build the database again without it.") from None
    image.filename = name  # for the messages of `read_image`
    return image
