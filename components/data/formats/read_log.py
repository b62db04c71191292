"""A log of reading a data set: findings, inferred choices, and the files that the result depends on."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from striate.components.core import files
from striate.components.core.artifact import digest
from striate.components.data.dataset import Finding

LABEL_SUFFIXES = (".txt", ".xml")  # of files that label one image each


@dataclass
class ReadLog:
    """Readers access files through it, so that a cached result is invalidated when anything they read changes."""

    findings: list[Finding] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)  # as data.format names them
    choices: list[str] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)  # of each file that was read or looked for
    listings: dict[str, str] = field(default_factory=dict)  # of each folder that was searched

    def report(self, kind: str, message: str, paths: Iterable[str | Path] = ()) -> None:
        self.findings.append(Finding(kind, message, [str(path) for path in paths]))

    def leave_out(self, kind: str, what: str, paths: list[str]) -> None:
        """Reports skipped files. `what` describes them, and follows their count in the message."""
        if paths:
            self.report(kind, f"Left out {len(paths)} {what}: {files.some(paths)}.", paths)

    def choose(self, text: str) -> None:
        self.choices.append(text)

    def watch(self, path: str | Path) -> None:
        if str(path) not in self.stamps:
            self.stamps[str(path)] = files.stamp(str(path))

    def is_file(self, path: str | Path) -> bool:
        self.watch(path)
        return os.path.isfile(path)  # noqa: PTH113 (Path raises on long names)

    def is_dir(self, path: Path) -> bool:
        if not (exists := os.path.isdir(path)):  # noqa: PTH112
            self.watch(path)
        return exists

    def content(self, path: Path) -> bytes:
        self.watch(path)
        return files.read_bytes(path)

    def text(self, path: Path) -> str:
        self.watch(path)
        return files.read_text(path)

    def walk(self, folder: Path) -> list[str]:
        """The images and label files below a folder. Other files, such as logs, do not affect the cache."""
        listing = _listing(str(folder))
        self.listings[str(folder)] = digest(listing)
        return listing

    def images_in(self, folder: str) -> list[str]:
        """The images directly in a folder, not in its subfolders."""
        listing = _listing(folder + os.sep)
        self.listings[folder + os.sep] = digest(listing)
        return listing


def is_unchanged(stamps: dict[str, str], listings: dict[str, str]) -> bool:
    return all(files.stamp(path) == then for path, then in stamps.items()) and all(
        digest(_listing(folder)) == then for folder, then in listings.items()
    )


def _listing(folder: str) -> list[str]:
    """Lists recursively. If `folder` ends with a separator, lists only the images directly in it."""
    if not Path(folder).is_dir():
        return []
    if folder.endswith(os.sep):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208 (for speed)
        return [folder + name for name in names if files.is_image(name)]
    return [path for path in files.walk(Path(folder)) if files.is_image(path) or path.lower().endswith(LABEL_SUFFIXES)]
