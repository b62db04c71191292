"""Finds the image that an annotation file means, however it spells the path."""

import functools
import itertools
import os
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from striate.components.files import is_image, some, walk
from striate.configs.errors import InputError


class ImageFinder:
    """Copes with Windows separators, another machine's absolute paths, and a missing extension."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[tuple[str, ...]]]:
        found = defaultdict(list)
        for path in filter(is_image, walk(self.root)):
            found[_plain(Path(path).stem)].append(Path(path).parts)
        return found

    def find(self, written: str, annotations: Path, hint: str | None = None) -> str | None:
        """`hint` is a word, such as a split's name, that the right one of several namesakes has in its path."""
        name = written.strip().replace("\\", "/")
        for folder in (annotations.parent, self.root):
            if os.path.isfile(direct := os.path.normpath(folder / name)):  # noqa: PTH113 (Path raises on long names)
                return direct
        wanted = PurePosixPath(name)
        matches = self._by_stem.get(_plain(wanted.stem if is_image(name) else wanted.name), [])
        ranks = [
            (
                _shared(parts[::-1], wanted.parts[::-1]),
                _shared(parts[-2::-1], wanted.parts[-2::-1]),
                bool(hint) and any(str(hint) in part.lower() for part in parts[len(self.root.parts) : -1]),
                _shared(parts, annotations.parts),
            )
            for parts in matches
        ]
        best = [str(Path(*parts)) for parts, rank in zip(matches, ranks, strict=True) if rank == max(ranks)]
        if len(best) > 1:
            raise InputError(
                f"{annotations} names {written!r}, which could be {some(best)}.",
                "Write paths with their folders, or name the image folder with data.images.",
            )
        return best[0] if best else None


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """The length of their common start."""
    pairs = zip(map(_plain, first), map(_plain, second), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
