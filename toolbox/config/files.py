"""Runs config files and merges them with their bases.

mmengine's own loader cannot find another package's configs without pkg_resources, and lets a
mistyped key through, so only its `ConfigDict` is used here.
"""

import ast
import copy
import importlib.util
import os
import posixpath
import sys
import traceback
import types
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from toolbox import storage
from toolbox.arguments import Spec, call_with
from toolbox.config.keys import DEFAULTS, advice_on
from toolbox.config.overrides import apply_overrides, merged, plain
from toolbox.errors import InputError, did_you_mean, one_line


def load_config(source: storage.Location | Spec, overrides: Spec | None = None) -> dict[str, Any]:
    """A config with every top-level key, from a path, a URL, the stem of a shipped config, or a dict.

    This runs the file, and imports the modules that its `custom_imports` names.
    """
    if isinstance(source, Mapping) or hasattr(source, "to_dict"):
        location, content = (
            None,
            apply_overrides({}, source if isinstance(source, Mapping) else source.to_dict()),
        )
    else:
        location = locate(str(source))
        content = _read(location, ())
    config = apply_overrides(copy.deepcopy(DEFAULTS) | content, overrides or {})
    if config["custom_imports"]:
        beside = [os.path.dirname(location)] if location and not storage.is_url(location) else []
        call_with(import_custom_modules, config["custom_imports"], "custom_imports", folders=beside)
    return config


def import_custom_modules(
    imports: str | Sequence[str], allow_failed_imports: bool = False, folders: Sequence[str] = ()
) -> None:
    """Import modules that register parts. They are also looked for in `folders` and the current folder."""
    # The folders stay on the path: spawned data-loader workers must find the modules too.
    sys.path.extend(folder for folder in (*folders, os.getcwd()) if folder not in sys.path)
    for name in [imports] if isinstance(imports, str) else imports:
        try:
            import_module(name)
        except Exception as error:
            if not (allow_failed_imports and isinstance(error, ImportError)):
                last = traceback.extract_tb(error.__traceback__)[-1]
                where = "" if last.filename.startswith("<") else f" at {last.filename}, line {last.lineno}"
                raise InputError(
                    f"custom_imports: importing {name!r} failed{where} ({one_line(error)})."
                    " The module must be installed, on PYTHONPATH, beside the config or in the current folder."
                ) from error


def shipped_configs() -> dict[str, Path]:
    """The complete recipes that come with the toolbox, by stem."""
    files = sorted(_configs_of("toolbox").glob("*/*.py"))
    return {file.stem: file for file in files if not file.parent.name.startswith("_")}


def locate(name: str, beside: str | None = None) -> str:
    """The file that `name` means on the command line or, given the file it is `beside`, in `_base_`."""
    if "::" in name and not storage.is_url(name):
        package, _, relative = name.partition("::")
        folder = _configs_of(package)
        if not (folder / relative).is_file():
            known = [f"{package}::{file.relative_to(folder).as_posix()}" for file in folder.rglob("*.py")]
            raise InputError(f"{beside or 'config'}: there is no config {name!r}.{did_you_mean(name, known)}")
        return str(folder / relative)
    if beside and storage.is_url(beside) and not storage.is_url(name):
        scheme, _, path = beside.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(path), name))}"
    where = storage.absolute(name if not beside or storage.is_url(name) else Path(beside).parent / name)
    if storage.is_url(where) or Path(where).is_file():
        return where
    shipped = shipped_configs()
    if beside is None and name in shipped:
        return str(shipped[name])
    if beside:
        hint = did_you_mean(name, [f"toolbox::{f.parent.name}/{f.name}" for f in shipped.values()], 0.5)
        raise InputError(f"{beside}: its base {name!r} does not exist. Paths are relative to the file.{hint}")
    hint = did_you_mean(Path(name).stem, shipped)
    raise InputError(f"{name}: not a config file, nor the name of a shipped one.{hint} See `tbx list configs`.")


def _configs_of(package: str) -> Path:
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"{package}::: no package of this name is installed, so its configs cannot be found.")
    root = Path(next(iter(spec.submodule_search_locations)))
    # A wheel holds the folder inside the package, and a checkout beside it.
    return root / "configs" if (root / "configs").is_dir() else root.parent / "configs"


def _read(location: str, children: tuple[str, ...]) -> dict[str, Any]:
    if location in children:
        raise InputError(f"{location}: it inherits from itself through {children[-1]}. Mend `_base_`.")
    tree = _parse(location)
    inherited: dict[str, Any] = {}
    for base in _take_bases(tree, location):
        inherited = merged(inherited, _read(locate(base, beside=location), (*children, location)))

    from mmengine.config import ConfigDict

    namespace: dict[str, Any] = {"_base_": ConfigDict(inherited), "__file__": location, "__name__": "config"}
    try:
        exec(compile(tree, location, "exec"), namespace)
    except Exception as error:
        line = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == location]
        where = f"{location}, line {line[-1]}" if line else location
        raise InputError(f"{where}: {type(error).__name__}: {one_line(error)}.") from error

    # A name that is no key must be a variable that the file itself uses. Otherwise it is a slip.
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    for node in names:
        value = namespace.get(node.id, sys)
        is_data = not (callable(value) or isinstance(value, types.ModuleType) or node.id.startswith("_"))
        if is_data and node.id not in DEFAULTS and node.id not in used:
            raise InputError(
                f"{location}, line {node.lineno}: {node.id!r} is not a config key and nothing in the file uses it,"
                f" so it would have no effect.{advice_on(node.id)}"
            )
    own = {key: plain(namespace[key], f"{location}: {key}") for key in DEFAULTS if key in namespace}
    return merged(plain(namespace["_base_"], location), own)


def _parse(location: str) -> ast.Module:
    try:
        content = storage.read_bytes(location)
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return _WithoutDoubleBraces().visit(ast.parse(text, location))
    except OSError as error:
        problem = "there is no such file" if isinstance(error, FileNotFoundError) else one_line(error)
        raise InputError(f"{location}: {problem}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{location}: not UTF-8 text. A config is a Python file.") from error
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if getattr(error, "lineno", None) else ""  # type: ignore[union-attr]
        raise InputError(f"{location}{line}: {getattr(error, 'msg', error)}. A config is a Python file.") from error


class _WithoutDoubleBraces(ast.NodeTransformer):
    """MMDetection writes {{_base_.key}} where a plain _base_.key does as well."""

    def visit_Set(self, node: ast.Set) -> ast.expr:
        match node.elts:
            case [ast.Set(elts=[value])]:
                return value
        return node


def _take_bases(tree: ast.Module, location: str) -> list[str]:
    """Remove the assignment to `_base_`, which from then on is the merged bases."""
    for node in tree.body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "_base_":
            tree.body.remove(node)
            items = node.value.elts if isinstance(node.value, ast.List | ast.Tuple) else [node.value]
            bases = [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
            if len(bases) != len(items):
                raise InputError(f"{location}, line {node.lineno}: `_base_` is a path in quotes, or a list of them.")
            return bases
    return []
