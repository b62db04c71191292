"""The code and libraries that a step runs, found by following imports without executing them."""

import ast
import functools
import importlib.metadata
import sys
from collections.abc import Iterable
from pathlib import Path

from striate.components.core.artifact import digest

ROOT = Path(__file__).parents[2]  # holds pipeline/, components/, models/ and configs/, installed or not


def code_and_libraries(modules: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Hashes by source file, and versions by library, of everything that the modules import."""
    code = {}
    libraries = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top != "striate":
            if top not in sys.stdlib_module_names:
                libraries[top] = _version(top)
        elif (path := source_of(name)) and (relative := path.relative_to(ROOT).as_posix()) not in code:
            code[relative] = digest(_content(path))
            waiting += [name.rpartition(".")[0], *imports_of(path)]
    return code, libraries


def _content(path: Path) -> bytes:
    """A module's source and HTML template. For configs/, its syntax tree without the settings' descriptions."""
    source = path.read_bytes()
    if path.parent.name == "configs":
        return _without_descriptions(source)
    return source + b"".join(template.read_bytes() for template in path.parent.glob(f"{path.stem}.html"))


@functools.cache
def _without_descriptions(source: bytes) -> bytes:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "setting":
            del node.args[1:2]
    return ast.dump(tree).encode()


@functools.cache
def source_of(module: str) -> Path | None:
    base = ROOT.joinpath(*module.split(".")[1:])
    return next(
        (path for path in (base / "__init__.py", base.with_suffix(".py")) if base != ROOT and path.is_file()), None
    )


def imports_of(path: Path) -> list[str]:
    """Includes imports inside functions, but not those for type checkers. Some names will not be modules."""
    return _imports(path.read_bytes())


@functools.cache
def _imports(source: bytes) -> list[str]:
    names = []
    waiting = list[ast.AST](ast.parse(source).body)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
            waiting += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return names


@functools.cache
def _version(package: str) -> str:
    """The versions of all distributions that provide the import name, or "absent" if none is installed."""
    names = sorted(set(_distributions().get(package, ())))
    return " ".join(map(importlib.metadata.version, names)) or "absent"


_distributions = functools.cache(importlib.metadata.packages_distributions)
