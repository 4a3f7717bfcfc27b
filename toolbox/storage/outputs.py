"""The rule for what commands write: a file is replaced only by the command that wrote it, and only by a whole one."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from toolbox.errors import InputError, ToolboxError, first_few, one_line
from toolbox.storage.files import (
    Location,
    absolute,
    filesystem,
    is_url,
    list_files,
    put_in_place,
    read_bytes,
    sha256,
    with_retries,
)

RECORD = ".toolbox-outputs"
"""A line of JSON for each file written to its folder: the command, the name and the SHA-256. Lines are only added."""


def refuse_to_replace(folder: Location, strangers: Collection[str], command: str, flag: str) -> None:
    if strangers:
        raise InputError(
            f"{folder}: `tbx {command}` would replace {first_few(sorted(strangers))}, which it did not write, or which"
            f" has changed since. Choose another {flag}, or move what is in the way."
        )


class Outputs:
    """The files `names` that `command` is about to write in `folder`. Make it before the work, since it may refuse.

    `flag` chose the place, and is for messages. Where a file's content says which command wrote it,
    `recognises(location)` takes the place of the folder's record.
    """

    def __init__(
        self,
        folder: Location,
        names: Iterable[str],
        command: str,
        flag: str,
        recognises: Callable[[str], bool] | None = None,
    ) -> None:
        self.folder, self.command, self.flag = absolute(folder), command, flag
        self._recognises, self._remote = recognises, is_url(self.folder)
        self._digests: dict[str, set[str]] = defaultdict(set)
        for line in self._record().splitlines():
            with suppress(ValueError, TypeError):  # a line that a full disk cut short
                writer, name, digest = json.loads(line)
                self._digests[name].add(f"{writer} {digest}")
        self._checked = {name: self._version(name) for name in names}
        self._refuse_strangers(name for name, version in self._checked.items() if version is not None)

    @classmethod
    def single(
        cls, file: Location, command: str, flag: str, recognises: Callable[[str], bool] | None = None
    ) -> "Outputs":
        folder, _, name = absolute(file).replace(os.sep, "/").rpartition("/")
        return cls(folder or "/", [name], command, flag, recognises)

    def write(self, content: bytes | memoryview, name: str | None = None) -> None:
        with self.new(name) as path:
            path.write_bytes(content)

    @contextmanager
    def new(self, name: str | None = None) -> Iterator[Path]:
        """A hidden path to write `name`, or the only file, to. It takes its place if the block ends well."""
        name = name or next(iter(self._checked))
        try:
            if not self._remote:
                os.makedirs(self.folder, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.folder}: no folder can be made here ({one_line(error)}). Name another.") from error
        scratch = self.folder
        try:
            with TemporaryDirectory(prefix=".unfinished-", dir=None if self._remote else self.folder) as scratch:
                yield (whole := Path(scratch, name))
                if self._version(name) not in (None, self._checked.get(name)):  # it came while the command worked
                    self._refuse_strangers([name])
                if not self._recognises:  # first, so that a kill leaves no file unaccounted for
                    self._put_on_record(name, sha256(whole))
                if self._remote:
                    _upload(whole, f"{self.folder}/{name}")
                else:
                    put_in_place(whole, Path(self.folder, name))
        except ToolboxError as error:  # the hidden path would mean nothing to the user
            raise type(error)(str(error).replace(scratch, self.folder)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            raise ToolboxError(f"{self.folder}/{name}: could not be written ({one_line(error)}).") from error

    def is_own(self, name: str) -> bool:
        """Whether the command wrote this file, as it now is."""
        location = f"{self.folder}/{name}"
        try:
            if self._recognises:
                return self._recognises(location)
            return name in self._digests and f"{self.command} {sha256(location)}" in self._digests[name]
        except (OSError, InputError):
            return False

    def forget(self, name: str) -> None:
        """Free the memory for a file that will not be written again. The folder's record keeps it."""
        self._digests.pop(name, None)

    def _refuse_strangers(self, names: Iterable[str]) -> None:
        refuse_to_replace(self.folder, [name for name in names if not self.is_own(name)], self.command, self.flag)

    def _version(self, name: str) -> object:
        """What changes with the file, or None if nothing has this name."""
        if self._remote:
            fs, path = filesystem(f"{self.folder}/{name}")
            with suppress(FileNotFoundError):
                details = with_retries(lambda: fs.info(path), self.folder)
                return [details.get(key) for key in ("size", "ETag", "mtime")]
        elif os.path.lexists(file := Path(self.folder, name)):
            return file.lstat().st_size, file.lstat().st_mtime_ns
        return None

    def _record(self) -> bytes:
        with suppress(OSError):
            return read_bytes(f"{self.folder}/{RECORD}")
        return b""

    def _put_on_record(self, name: str, digest: str) -> None:
        if f"{self.command} {digest}" in self._digests[name]:
            return
        self._digests[name].add(f"{self.command} {digest}")
        line = b"\n" + json.dumps([self.command, name, digest]).encode()
        if self._remote:
            fs, path = filesystem(f"{self.folder}/{RECORD}")
            with_retries(lambda: fs.pipe_file(path, self._record() + line), self.folder)
        else:  # appending, so that commands may share a folder
            with open(Path(self.folder, RECORD), "ab") as record:
                record.write(line)


@contextmanager
def new_folder(location: Location) -> Iterator[Location]:
    """Where to write a dataset. For a URL, which must hold nothing yet, that is a folder which is then uploaded."""
    if not is_url(where := absolute(location)):
        yield location
        return
    if held := with_retries(lambda: list_files(where), where):
        raise InputError(
            f"{where} is not empty: it holds {first_few(sorted(held), 3)}. Name a new folder, or empty it."
        )
    with TemporaryDirectory() as scratch:
        yield scratch
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            _upload(file, f"{where}/{file.relative_to(scratch).as_posix()}")


def _upload(file: Path, url: str) -> None:
    fs, path = filesystem(url)
    with_retries(partial(fs.put_file, str(file), path), url)
