"""A data set as ingest describes it: its examples, and what was found wrong."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from striate.components.core.artifact import digest

if TYPE_CHECKING:
    from striate.components.ingest.result import IngestArtifact

SPLITS = ("train", "val", "test")
MISSING_HASH = "0" * 12  # the prefix of a missing file's hash


@dataclass(slots=True)
class Example:
    files: dict[str, str]  # paths by role; every example has an "image"
    target: Any = None  # JSON in the task's own format, with classes by name
    split: str | None = None
    group: str | None = None  # examples of one group share an automatic split
    extra: Any = None  # JSON that training must not depend on, such as an annotation file's own ids
    hashes: dict[str, str] = field(default_factory=dict)  # of each file's content
    id: str = ""  # derived from the content and the target, never from a path
    pixel_hash: str = ""  # of the decoded pixels, so it survives a lossless re-save
    position: float | None = None  # from 0 to 1; decides an automatic split
    is_test_only: bool = False  # an extra test example: the test split is still drawn from the others

    @property
    def path(self) -> str:
        return self.files["image"]

    def paths(self, roles: list[str]) -> list[str]:
        return [self.files[role] for role in roles]

    @property
    def image_hashes(self) -> tuple[str, str]:
        """The pixel hash and the file hash."""
        return self.pixel_hash, self.hashes["image"]

    @property
    def label_hash(self) -> str:
        """A hash of everything that `id` covers except the image file."""
        return digest([{role: content for role, content in self.hashes.items() if role != "image"}, self.target])

    def to_json(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__slots__})  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    files: list[str] = field(default_factory=list)
    score: float | None = None  # from 0 to 1: how strong the evidence is, where that is measured
    suggested_label: str | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def read_examples(data: IngestArtifact, split: str | None = None) -> Iterator[Example]:
    """Streams an ingest artifact's examples. Files that ingest wrote itself are stored relative to it."""
    with (data.folder / "examples.jsonl").open() as lines:
        for line in lines:
            example = Example(**json.loads(line))
            if split in (None, example.split):
                if data.result.owns_files:
                    example.files = {role: str(data.folder / path) for role, path in example.files.items()}
                yield example


def write_examples(folder: Path, examples: list[Example]) -> None:
    with (folder / "examples.jsonl").open("w") as lines:
        lines.writelines(f"{example.to_json()}\n" for example in examples)
