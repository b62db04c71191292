"""Reads and writes YAML. Scalars are read as strings and typed by the caller, so `007` and `no` stay as written."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from striate.configs.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_VALUES = 200_000  # counted with aliases expanded
NULLS = ("", "~", "null", "Null", "NULL")


def parse(text: str | bytes, origin: str, nulls: tuple[str, ...] = NULLS) -> Any:
    """Plain dicts, lists, text and None. Tags are never acted on."""
    reader = YAML(typ="base", pure=True)
    reader.max_depth = MAX_DEPTH
    try:
        tree = reader.load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(f"{place}: {problem.strip().splitlines()[0]}", "Correct the YAML, saved as UTF-8.") from None
    seen = 0

    def expand(node: Any, depth: int) -> Any:
        nonlocal seen
        seen += 1
        if seen > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"{origin} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels.", "Simplify it.")
        if isinstance(node, dict):
            return {str(key): expand(value, depth + 1) for key, value in node.items()}
        if isinstance(node, list):
            return [expand(value, depth + 1) for value in node]
        return None if node in nulls else node

    return expand(tree, 0)


def read(path: Path, nulls: tuple[str, ...] = NULLS) -> dict[str, Any]:
    """A file that holds a mapping."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes.", "Check that it is the YAML file you meant.")
    tree = parse(path.read_bytes(), str(path), nulls) or {}
    if not isinstance(tree, dict):
        raise InputError(
            f"{path} does not hold settings.", "Write one `key: value` a line, with a space after the colon."
        )
    return tree


def dump(tree: Any) -> str:
    writer = YAML()
    text = io.StringIO()
    writer.width = 4096
    writer.dump(tree, text)
    return text.getvalue()
