"""The new folder that a command fills from a dataset. It gets all of the output or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from toolbox.data.formats.parsing import file_errors
from toolbox.errors import InputError, first_few


def check_destination(source: Path, out: Path) -> None:
    with file_errors(out):
        if source.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{out} is or holds the dataset to read, {source}. Name a new folder.")
        if out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{out} lies in {source}, so its files would join that dataset. Put it beside that.")
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            held = f": it holds {first_few(sorted(entry.name for entry in out.iterdir()), 3)}" if out.is_dir() else ""
            raise InputError(f"{out} exists and is not an empty folder{held}. Name a new one, or empty it.")


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """A hidden folder, whose contents move into `out` if the block ends well."""
    with file_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".unfinished-", dir=out.absolute()) as folder:
            yield Path(folder)
            for entry in sorted(Path(folder).iterdir()):
                entry.rename(out / entry.name)
