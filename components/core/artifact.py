"""A step's finished output, and the hash function for cache keys."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Artifact[ResultType]:
    """A folder that is never edited again, with the `StepResult` that its step returned."""

    folder: Path
    key: str
    result: ResultType


def digest(value: Any) -> str:
    """A 128-bit hash of bytes, or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(data).hexdigest()[:32]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: Any) -> None:
    """Writes atomically, so readers never see a partial file."""
    unfinished = path.with_name(f"{path.name}.writing")
    unfinished.write_text(json.dumps(value, default=str))
    unfinished.replace(path)
