"""Checks labels against the headers of their images, so that a fault shows before training starts."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from toolbox.data.annotations import Annotations
from toolbox.data.images import Header, read_header
from toolbox.data.limits import MAX_OBJECTS, check_objects
from toolbox.data.orientation import turn_points
from toolbox.errors import InputError, first_few

logger = logging.getLogger(__name__)

_THREADS = 8  # they wait for the disk, so they need no core each
_CHUNK = 256


def reconcile(annotations: Annotations, need_images: bool) -> Annotations:
    """Give every image that exists its true upright size, and labels that are upright too.

    With `need_images`, an unreadable image is an error, and so is finding none at all. If only some are missing
    they stay, for the caller to leave out or to refuse.
    """
    where = f"{annotations.source}, split {annotations.split!r}"
    paths: list[str] = annotations.paths.tolist()
    if len(annotations.labels) > MAX_OBJECTS:
        check_objects(annotations.counts.max(), f"{where}, {paths[annotations.counts.argmax()]}")
    headers = read_headers(paths)

    unreadable = [str(header) for header in headers if isinstance(header, InputError)]
    if need_images and unreadable:
        raise InputError(
            f"{where}: {len(unreadable)} of {len(paths)} images are unreadable. Restore them, or delete them."
            + "".join(f"\n  {message}" for message in unreadable[:3])
        )
    if need_images and all(header is None for header in headers):
        require_images(annotations)

    sizes, corners = annotations.sizes.copy(), annotations.corners.copy()
    turned, doubtful, resized = [], [], []
    for image, (header, (width, height)) in enumerate(zip(headers, sizes.tolist(), strict=True)):
        if not isinstance(header, Header):
            continue
        name, objects = os.path.basename(paths[image]), annotations.objects_of(image)
        stated = width > 0 and height > 0
        if stated and (width, height) == header.stored_size != header.size:
            corners[objects] = turn_points(corners[objects], header.stored_size, header.orientation)
            turned.append(name)
        elif stated and (width, height) != header.size:
            resized.append(f"{name} (labelled {width} x {height}, is {header.size[0]} x {header.size[1]})")
        elif header.orientation != 1 and (not stated or header.size == header.stored_size):
            doubtful.append(name)
        sizes[image] = header.size

    for names, finding in (
        (turned, "were labelled without their EXIF rotation, so their labels were turned upright"),
        (doubtful, "have an EXIF rotation that no labelled size confirms; their labels are taken as upright"),
        (resized, "are not the size that their labels state; the boxes are left as they are, so check them"),
        (unreadable, "are unreadable, so their labelled sizes are trusted"),
    ):
        if names:
            logger.warning("%s: %d image(s) %s: %s.", where, len(names), finding, first_few(names))
    return replace(annotations, sizes=sizes, corners=corners)


def images_present(annotations: Annotations) -> np.ndarray:
    """[N] bool."""
    return np.fromiter(map(os.path.exists, annotations.paths.tolist()), bool, len(annotations))


def require_images(annotations: Annotations) -> None:
    if missing := annotations.paths[~images_present(annotations)].tolist():
        raise InputError(
            f"{annotations.source}, split {annotations.split!r}: {len(missing)} of {len(annotations)} images are"
            f" missing. Restore them, or remove them from the labels.\n  Missing: {first_few(missing, 3)}"
        )


def read_headers(paths: list[str]) -> list[Header | InputError | None]:
    """None stands for a file that does not exist."""
    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = pool.map(_read_chunk, (paths[at : at + _CHUNK] for at in range(0, len(paths), _CHUNK)))
        return [header for chunk in chunks for header in chunk]


def _read_chunk(paths: list[str]) -> list[Header | InputError | None]:
    headers: list[Header | InputError | None] = []
    for path in paths:
        try:
            headers.append(read_header(path) if os.path.exists(path) else None)
        except InputError as error:
            headers.append(error)
    return headers
