"""Which code is running: vidcap's own source, and the libraries that are installed."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import resolve_name
from pathlib import Path

from vidcap.storage import digest, file_hash

PACKAGE = Path(__file__).parent


def code_hash(*modules: str) -> str:
    return digest({name: file_hash(file) for name, file in imported_files(*modules).items()})


def imported_files(*modules: str) -> dict[str, Path]:
    """The source of these modules, and of all in the package that they import at any depth."""
    found: dict[str, Path] = {}
    waiting = list(modules)
    assert all(map(_file_of, waiting)), modules
    while waiting:
        if (name := waiting.pop()) not in found and (file := _file_of(name)):
            found[name] = file
            waiting += _imports(file, name if file.stem == "__init__" else name.rpartition(".")[0])
    return found


def _file_of(module: str) -> Path | None:
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


@cache
def _imports(file: Path, package: str) -> list[str]:
    """The names within vidcap that a file imports, inside functions too. Not all of them are modules."""
    names = []
    for node in _statements(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names += [source, *(f"{source}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.startswith("vidcap.")]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it skips expressions, which hold no imports and are most of the tree."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    found = {}
    for package in packages:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
