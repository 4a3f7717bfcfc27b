"""This machine's copies of remote files."""

import hashlib
import json
import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from toolbox.errors import InputError, one_line
from toolbox.storage.files import (
    Location,
    absolute,
    file_name,
    filesystem,
    is_url,
    list_files,
    read_bytes,
    with_retries,
    write_atomically,
)

logger = logging.getLogger(__name__)


def cache_home() -> Path:
    home = os.environ.get("TOOLBOX_CACHE") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "toolbox")
    return Path(home).expanduser()


def cache_folder(kind: str, url: str) -> Path:
    """This machine's folder for what belongs to `url`."""
    servers = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL")]
    return cache_home() / kind / hashlib.sha256(repr((url, servers)).encode()).hexdigest()[:16]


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
    if chosen := re.fullmatch(r"(.+)(@[\w-]+(?::[^/]+)?)", where):  # URL@voc, unless that is a folder's own name
        place, suffix = chosen.groups()
        if "/" not in place.partition("://")[2] or not _exists(where):
            return Path(f"{local_dataset(place)}{suffix}")
    from filelock import FileLock

    fs, path = filesystem(where)
    root = where
    if with_retries(lambda: fs.isfile(path), where):  # its images lie beside it, or beside its folder
        root = re.sub(r"/annotations$", "", where.rpartition("/")[0], flags=re.IGNORECASE)
    folder = cache_folder("data", root)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # a machine's first process downloads, and the others then find it done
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
