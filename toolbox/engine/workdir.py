"""The folder of a run. Only rank 0 opens it."""

import json
import logging
import shutil
import time
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

from toolbox import storage
from toolbox.engine.checkpoint import (
    BEST,
    LAST,
    Checkpoint,
    DamagedCheckpointError,
    numbered_checkpoints,
    read_checkpoint,
)
from toolbox.engine.lock import Lock
from toolbox.engine.mirror import STATUS_FILE, Mirror
from toolbox.errors import InputError, ToolboxError, one_line

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
CONFIG, LOCK = "config.py", ".lock"
CONFIG_HEADER = "# The resolved config of a toolbox run.\n"


def _has_checkpoints(names: Collection[str]) -> bool:
    return bool(numbered_checkpoints(names)) or LAST in names or BEST in names


def read_status(location: str) -> dict[str, Any]:
    """A run's run.json, or nothing if it has none."""
    try:
        status = json.loads(storage.read_bytes(f"{location}/{STATUS_FILE}"))
    except (OSError, ValueError):
        return {}
    status = status if isinstance(status, dict) else {}
    if status.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{location}: a newer toolbox wrote this folder. Upgrade the toolbox.")
    return status


class WorkDir:
    """Files are written to the local folder `path`. For a URL, that is in the cache and a `Mirror` uploads it."""

    def __init__(self, location: storage.Location) -> None:
        self.location = storage.absolute(location)
        self.remote = storage.is_url(self.location)
        self.path = storage.cache_folder("runs", self.location) if self.remote else Path(self.location)
        self._lock = Lock(self.path.with_suffix(LOCK) if self.remote else self.path / LOCK)
        self._owner = uuid.uuid4().hex
        self._earlier_owners: list[str] = []  # a claim made here may never have reached the store
        self._mirror: Mirror | None = None
        self.is_open = False

    def open(self, resume: bool) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            locked = self._lock.acquire()
        except OSError as error:
            raise InputError(f"{self.path}: {one_line(error)}. Choose another --work-dir.") from error
        if not locked:
            raise InputError(f"{self.location}: another run is using it. Stop that one, or choose another --work-dir.")
        try:
            self._claim(resume)
        except BaseException:
            self._lock.release()
            raise
        self.is_open = True

    def _claim(self, resume: bool) -> None:
        previous, local = read_status(self.location), read_status(str(self.path))
        remote = storage.with_retries(lambda: storage.list_files(self.location), self.location) if self.remote else {}
        self._earlier_owners = [local["owner"], *local.get("earlier_owners", [])][:100] if "owner" in local else []
        elsewhere = bool(previous) and previous.get("owner") not in self._earlier_owners
        running_elsewhere = self.remote and elsewhere and previous.get("status") == "running"
        for where, names in ((self.location, remote), (self.path, self.names())):
            if not resume and (_has_checkpoints(names) or running_elsewhere):
                raise InputError(
                    f"{where} already holds a run. Continue it with --resume, or choose another --work-dir."
                )
        # A whole local copy is at least as new as the store, unless another machine has run since.
        if remote and (elsewhere or not (local and _has_checkpoints(self.names()))):
            self._replace_local_copy(download=resume)
        config = self.path / CONFIG
        if CONFIG in remote or config.exists():
            ours = config.exists() and config.read_bytes().startswith(CONFIG_HEADER.encode())
            if not (ours or previous):
                raise InputError(f"{self.location}: a run would replace the {CONFIG} in it. Choose another --work-dir.")
            if not resume:
                logger.warning("%s: starting over a run that ended before its first checkpoint.", self.location)
        for partial in self.path.glob(f".*{storage.PARTIAL}"):
            partial.unlink()
        self._write_status("running")
        if self.remote:
            self._mirror = Mirror(self.path, self.location, self._owner)

    def close(self, status: str) -> None:
        """Record how the run ended ("finished", "stopped" or "failed"), finish uploading, and unlock."""
        try:
            try:
                self._write_status(status)
            except ToolboxError:
                if status == "finished":  # otherwise the error that ended the run is the one to tell
                    raise
            if self._mirror:
                self._mirror.finish()
                self._remove_local_copy()
        finally:
            self._lock.release()
            self.is_open = False

    def _replace_local_copy(self, download: bool) -> None:
        self._remove_local_copy()
        if download:  # it gets its name only when it is whole, or a later run would take it for the truth
            arriving = self.path.with_suffix(storage.PARTIAL)
            shutil.rmtree(arriving, ignore_errors=True)
            storage.download_folder(self.location, arriving)
            arriving.rename(self.path)
        self.path.mkdir(exist_ok=True)

    def _remove_local_copy(self) -> None:
        (self.path / STATUS_FILE).unlink(missing_ok=True)  # first, so that what a kill leaves is not taken for whole
        shutil.rmtree(self.path)

    def names(self) -> list[str]:
        return [file.name for file in self.path.iterdir()]

    def write(self, name: str, content: bytes | memoryview | str) -> None:
        try:
            data = content.encode(errors="replace") if isinstance(content, str) else content
            storage.write_atomically(self.path / name, data)
        except ToolboxError as error:
            raise ToolboxError(f"{error} Earlier checkpoints are intact: make room, then use --resume.") from error
        if self._mirror:
            self._mirror.wake()

    def prune(self, keep: int, newest: int) -> None:
        """Keep `keep` numbered checkpoints up to `newest`. Later ones are damaged, and must not crowd these out."""
        names = [name for iteration, name in numbered_checkpoints(self.names()).items() if iteration <= newest]
        for name in names[:-keep]:
            (self.path / name).unlink(missing_ok=True)

    def newest_checkpoint(self) -> Checkpoint | None:
        """The newest checkpoint that can be read, or None if there are none at all."""
        # last.pth is written first, so no numbered one is newer.
        names = [LAST] * (LAST in self.names()) + list(numbered_checkpoints(self.names()).values())[::-1]
        for name in names:
            try:
                checkpoint = read_checkpoint(self.path / name)
            except DamagedCheckpointError as error:
                logger.warning("%s Trying an earlier one.", error)
                continue
            if "training" in checkpoint:
                logger.info("Resuming from %s/%s at iteration %d", self.location, name, checkpoint["meta"]["iter"])
                return checkpoint
            logger.warning("%s/%s holds weights alone. Trying an earlier one.", self.location, name)
        if names:
            raise InputError(
                f"{self.location}: none of its checkpoints can be resumed ({', '.join(names)})."
                " Restore one, or start a run in another --work-dir."
            )
        if BEST in self.names():
            kept = (self.path / BEST).rename(self.path / f"best_before_{time.strftime('%Y%m%d_%H%M%S')}.pth")
            logger.warning(
                "%s/%s holds weights alone and cannot be resumed. It is kept as %s.", self.location, BEST, kept.name
            )
        return None

    def _write_status(self, status: str) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "status": status,
            "owner": self._owner,
            "earlier_owners": self._earlier_owners,
        }
        storage.write_atomically(self.path / STATUS_FILE, json.dumps(content).encode())
