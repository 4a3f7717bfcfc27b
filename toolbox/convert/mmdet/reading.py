"""Reads a config by mmengine's rules, without the packages that it names."""

import ast
import importlib.util
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from toolbox.config.files import parse_config, run_config, take_bases
from toolbox.config.overrides import literal, merged, plain
from toolbox.errors import InputError, one_line

RESOLVED_CONFIG = "Import the resolved config that MMDetection wrote into the run's work directory"


def read_config(path: Path, embedded: str | None) -> tuple[dict[str, Any], bool]:
    """Every variable of the file and its bases, and whether `embedded` had to stand in for a base.

    This runs the file. `embedded` is the resolved config in the checkpoint, which is only parsed.
    """
    missing: list[str] = []

    def read(file: Path, children: tuple[Path, ...]) -> dict[str, Any]:
        if file in children:
            raise InputError(f"{file}: it inherits from itself through {children[-1]}. Mend `_base_`.")
        tree = _Placeholders(file).visit(parse_config(str(file)))
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id == "read_base":
                raise InputError(f"{file}, line {node.lineno}: read_base() needs MMDetection. {RESOLVED_CONFIG}.")
        inherited: dict[str, Any] = {}
        for base in take_bases(tree, str(file)):
            if found := _locate(base, file):
                inherited |= read(found, (*children, file))
            elif embedded and "::" in base:
                missing.append(base)
                inherited = parse_embedded(embedded, "the checkpoint") | inherited
            else:
                fix = "" if "::" not in base else ", or put that package's folder on PYTHONPATH (it is not imported)"
                raise InputError(f"{file}: its base {base!r} cannot be found. {RESOLVED_CONFIG}{fix}.")
        namespace = run_config(tree, str(file), inherited)
        data = {key: value for key, value in namespace.items() if not key.startswith("_")}
        own = {key: _as_data(value) for key, value in data.items() if not isinstance(value, ModuleType)}
        return merged(_as_data(namespace["_base_"]), own)

    return read(path.absolute(), ()), bool(missing)


def parse_embedded(text: str, source: str) -> dict[str, Any]:
    """A config that mmengine wrote, which holds literals alone. Nothing in it runs."""
    try:
        config = {}
        for node in ast.parse(text).body:
            match node:
                case ast.Assign(targets=[ast.Name(id=key)], value=value):
                    config[key] = plain(literal(value, text), key)
                case _:
                    raise ValueError(f"line {node.lineno} is not a plain assignment")
        return config
    except (SyntaxError, ValueError, TypeError, RecursionError, InputError) as error:
        raise InputError(
            f"{source}: the config inside it is not plain data ({one_line(error)}). {RESOLVED_CONFIG}."
        ) from error


def _as_data(value: Any) -> Any:
    """A class becomes its name, and any other object its `repr`, which is refused by its key if that is read."""
    if isinstance(value, dict):
        return {key: _as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_as_data, value))
    try:
        return plain(value, "")
    except InputError:
        return getattr(value, "__name__", repr(value))


def _locate(base: str, beside: Path) -> Path | None:
    package, _, relative = base.rpartition("::")
    if not package:
        places = [beside.parent]
    else:
        spec = importlib.util.find_spec(package) if package.isidentifier() and package != "__main__" else None
        installed = [Path(folder) for folder in (spec.submodule_search_locations or ())] if spec else []
        # A stock config may lie in another environment's packages, or in a checkout.
        near = [folder for parent in beside.parents if (folder := parent / package / "version.py").is_file()]
        folders = [*installed, *(file.parent for file in near)]
        places = [place for folder in folders for place in (folder / ".mim/configs", folder.parent / "configs")]
    return next((file.resolve() for place in places if (file := place / relative).is_file()), None)


class _Placeholders(ast.NodeTransformer):
    """Fills in {{$VARIABLE:default}} and {{fileDirname}} and its kin, inside text."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.about_file = {
            "fileDirname": file.parent.as_posix(),
            "fileBasename": file.name,
            "fileBasenameNoExtension": file.stem,
            "fileExtname": file.suffix,
        }

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        def value(match: re.Match[str]) -> str:
            if not match[1].startswith("$"):
                return self.about_file.get(match[1], match[0])
            if (found := os.environ.get(match[1][1:], match[2])) is None:
                raise InputError(f"{self.file}, line {node.lineno}: set the environment variable {match[1][1:]}.")
            return found

        if isinstance(node.value, str):
            node.value = re.sub(r"\{\{\s*(\$?\w+)\s*(?::\s*(\S*?)\s*)?\}\}", value, node.value)
        return node
