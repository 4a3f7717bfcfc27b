"""Reading, listing and writing, the same for a path and a URL."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from toolbox.errors import InputError, ToolboxError, one_line

logger = logging.getLogger(__name__)
T = TypeVar("T")
Location = str | os.PathLike[str]

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""

_FAULTY_URL = ("InvalidUrlClientError", "ClientConnectorCertificateError", "TooManyRedirects")  # aiohttp's


def is_url(location: Location) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", str(location)) is not None


def file_name(location: Location) -> str:
    """The last part of a path, or of a URL without its query."""
    return Path(str(location).partition("?")[0] if is_url(location) else location).name


def suffix(location: Location) -> str:
    return Path(file_name(location)).suffix.lower()


def absolute(location: Location) -> str:
    """A spelling of `location` that does not depend on the current folder."""
    text = str(location).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def is_unfinished(name: str) -> bool:
    """Whether `write_atomically` left this file when its process was killed."""
    return re.fullmatch(rf"\..+\.\d+\{PARTIAL}", name) is not None


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Afterwards `path` holds either all of `content` or what it held before, even if the power fails."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(content)
        put_in_place(unfinished, path)
    except OSError as error:
        with suppress(OSError):
            unfinished.unlink()
        raise ToolboxError(f"{path}: could not be written ({one_line(error)}).") from error


def put_in_place(whole: Path, path: Path) -> None:
    with whole.open("r+b") as file:
        os.fsync(file.fileno())
    whole.replace(path)
    with suppress(OSError):  # Windows cannot open a folder, and some network file systems cannot sync one
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of `url`, and the path within it."""
    import fsspec

    try:
        fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        hint = "Run `pip install s3fs`, which the `s3` extra holds." if url.startswith("s3") else f"{error}."
        raise InputError(f"{url}: this kind of URL needs another package. {hint}") from error
    except ValueError as error:
        raise InputError(f"{url}: {one_line(error)}. Use a path, or a URL such as s3://bucket/key.") from error
    return fs, path.rstrip("/")


def patience() -> float:
    """Seconds for which an outage is waited out, where the work cannot go on without the store."""
    value = os.environ.get("TOOLBOX_STORAGE_PATIENCE", "300")
    try:
        return float(value)
    except ValueError:
        raise InputError(f"TOOLBOX_STORAGE_PATIENCE is {value!r}. Set it to a number of seconds.") from None


def with_retries(action: Callable[[], T], url: str) -> T:
    """Repeat `action` through an outage. A missing file and a refusal are answers, and are not repeated."""
    deadline, pause = time.monotonic() + patience(), 0.5
    while True:
        try:
            return action()
        except (FileNotFoundError, ToolboxError):
            raise
        except Exception as error:  # each fsspec backend raises its own client's exceptions
            status, kind = getattr(error, "status", None), type(error).__name__  # an HTTP status
            if isinstance(error, PermissionError) or "Credential" in kind or status in (401, 403, 407):
                raise InputError(f"{url}: access was refused ({one_line(error)}). Check your credentials.") from error
            if kind in _FAULTY_URL or (status in range(400, 500) and status not in (408, 425, 429)):
                raise InputError(f"{url}: it cannot be fetched ({one_line(error)}). Check the URL.") from error
            if time.monotonic() + pause > deadline:
                raise ToolboxError(f"{url}: no answer for {patience():g} s ({one_line(error)}).") from error
            logger.warning("%s: %s. Trying again in %g s.", url, one_line(error), pause)
        time.sleep(pause)
        pause = min(2 * pause, 15)


def read_bytes(location: Location) -> bytes:
    """Raises FileNotFoundError if there is no such file."""
    where = absolute(location)
    if not is_url(where):
        return Path(where).read_bytes()
    fs, path = filesystem(where)
    return with_retries(lambda: fs.cat_file(path), where)


def sha256(location: Location) -> str:
    if is_url(location):
        return hashlib.sha256(read_bytes(location)).hexdigest()
    status = os.stat(location)
    return _file_sha256(os.path.abspath(location), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(16)
def _file_sha256(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_files(url: str) -> dict[str, dict[str, Any]]:
    """fsspec's details of every file below `url`, by relative path. One attempt."""
    fs, root = filesystem(url)
    try:
        found = fs.find(root, detail=True)
    except FileNotFoundError:
        return {}
    names = {path.removeprefix(f"{root}/"): info for path, info in found.items() if path.startswith(f"{root}/")}
    # A key may hold "..", which must not lead out of the folder that it is copied to.
    return {name: info for name, info in names.items() if not {"..", ""} & set(name.split("/"))}
