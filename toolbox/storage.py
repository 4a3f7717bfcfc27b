"""Files that may be local or behind an fsspec URL such as `s3://bucket/key`."""

import hashlib
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from toolbox.errors import InputError, ToolboxError, one_line

logger = logging.getLogger(__name__)
T = TypeVar("T")
Location = str | os.PathLike[str]

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""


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


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Afterwards `path` holds either all of `content` or what it held before, even if the power fails."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        with suppress(OSError):
            unfinished.unlink()
        raise ToolboxError(f"{path}: could not be written ({one_line(error)}).") from error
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
            if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                raise InputError(f"{url}: access was refused ({one_line(error)}). Check your credentials.") from error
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


def cache_folder(kind: str, url: str) -> Path:
    """This machine's folder for what belongs to `url`."""
    home = os.environ.get("TOOLBOX_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "toolbox")
    servers = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL")]
    return Path(home).expanduser() / kind / hashlib.sha256(repr((url, servers)).encode()).hexdigest()[:16]


def local_file(location: Location, what: str) -> Path:
    """The path of `location`, after downloading it if it is a URL. `what` names the key or flag for messages."""
    where = absolute(location)
    try:
        if not is_url(where):
            Path(where).open("rb").close()
            return Path(where)
        path = cache_folder("files", where) / file_name(where)
        write_atomically(path, read_bytes(where))
        return path
    except OSError as error:
        problem = "there is no such file" if isinstance(error, FileNotFoundError) else one_line(error)
        raise InputError(f"{location}: {problem}. Check {what}.") from error


def local_dataset(location: Location) -> Path:
    """The path of a dataset's folder or annotation file. A remote one is kept up to date in the cache."""
    where = absolute(location)
    if not is_url(where):
        return Path(str(location).removeprefix("file://")).expanduser()
    if chosen := re.fullmatch(r"(.+)(@[\w-]+)", where):  # URL@voc, unless that is a folder's own name
        place, suffix = chosen.groups()
        if "/" not in place.partition("://")[2] or not _exists(where):
            return Path(f"{local_dataset(place)}{suffix}")
    fs, path = filesystem(where)
    root = where
    if with_retries(lambda: fs.isfile(path), where):  # its images lie beside it, or beside its folder
        root = re.sub(r"/annotations$", "", where.rpartition("/")[0], flags=re.IGNORECASE)
    folder = cache_folder("data", root)
    if not download_folder(root, folder / "files", index=folder / "index.json"):
        raise InputError(f"{where}: there are no files here. Check --data.")
    return folder / "files" / where.removeprefix(root).lstrip("/")


def _exists(url: str) -> bool:
    fs, path = filesystem(url)
    return with_retries(lambda: fs.exists(path), url)


def download_folder(url: str, folder: Path, index: Path | None = None) -> int:
    """Copy what is below `url`, and return how many files that is. With an `index`, only what has changed."""
    files = with_retries(lambda: list_files(url), url)
    versions = {name: str([info.get(k) for k in ("size", "ETag", "mtime", "created")]) for name, info in files.items()}
    known = json.loads(index.read_bytes()) if index and index.exists() else {}
    stale = [name for name in files if known.get(name) != versions[name] or not (folder / name).exists()]
    if stale:
        logger.info("Downloading %d files from %s to %s", len(stale), url, folder)

    def download(name: str) -> None:
        with suppress(FileNotFoundError):  # deleted since the listing
            write_atomically(folder / name, read_bytes(f"{url}/{name}"))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(download, stale))
    for name in known.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)
    if index and versions != known:
        write_atomically(index, json.dumps(versions).encode())
    return len(files)


@contextmanager
def writing_to(location: Location) -> Iterator[Path]:
    """A local folder for a command's output. For a URL, its files are uploaded at the end."""
    where = absolute(location)
    if not is_url(where):
        try:
            Path(where).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{location}: no folder can be made here ({one_line(error)}). Name another.") from error
        yield Path(where)
        return
    fs, root = filesystem(where)
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            with_retries(partial(fs.put_file, str(file), f"{root}/{file.relative_to(scratch).as_posix()}"), where)


def write_file(location: Location, content: bytes) -> None:
    """To a path or a URL, all or nothing."""
    parent, _, name = absolute(location).replace("\\", "/").rpartition("/")
    with writing_to(parent or "/") as folder:
        write_atomically(folder / name, content)
