"""Resolves the image paths in an annotation file to files on disk.

The mapping is chosen once for the whole annotation file, never per path. So a missing image stays missing, and its
labels are never given to a file of the same name in another folder.
"""

import bisect
import contextlib
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from striate.components.core.files import caseless, is_image, some
from striate.components.data.formats import pairing
from striate.components.data.formats.place import Place
from striate.components.data.splits import split_in
from striate.configs.errors import InputError

MAX_DEPTH = 16  # folders of a path that are compared
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's

Folders = tuple[str, ...]
Key = tuple[Folders, str]  # a path's last few folders, and its name; or, after a `/`, its stem


class _Wanted(NamedTuple):
    folders: Folders
    name: str  # as in a Key

    def key(self, depth: int) -> Key:
        return _last(self.folders, depth), self.name


def _as_named(name: str) -> str:
    return name if is_image(name) else _stem_key(name)


def _stem_key(stem: str) -> str:
    return f"/{stem.lstrip('0') if stem.isdecimal() else stem}"  # spreadsheets strip leading zeros


SPELLINGS: dict[str, Callable[[str], str]] = {
    "": _as_named,
    ", without Label Studio's upload prefix": lambda name: _as_named(UPLOAD_PREFIX.sub("", unquote(name))),
    ", with another extension": lambda name: _stem_key(name.rpartition(".")[0] if is_image(name) else name),
}


class ImageFinder:
    def __init__(self, place: Place, root: Path | None = None) -> None:
        self.place = place
        self.root = place.data.image_folder or root or place.root
        self._indexes: dict[tuple[Path, int], dict[Key, list[str]]] = {}

    def find(self, written: list[str], source: Path, splits: list[str | None]) -> list[str]:
        """A path for each of the names in `source`. A missing image gets a path that does not exist."""
        paths = [""] * len(written)
        is_any_there = False
        for split in dict.fromkeys(splits):
            rows = [row for row, own in enumerate(splits) if own == split]
            names = [_cleaned(written[row]) for row in rows]
            found = self._located(list(dict.fromkeys(names)), source, split)
            is_any_there |= bool(found)
            folders = {name.rpartition("/")[0]: _base_of(path, 0) for name, path in found.items()}
            for row, name in zip(rows, names, strict=True):
                paths[row] = found.get(name) or self._missing(name, folders)
        if written and not is_any_there:
            there = f", which holds names such as {Path(self._images[0]).name}" if self._images else ""
            raise InputError(
                f"None of the images that {source} names, such as {written[0]!r}, is below {self.root}{there}.",
                "Correct the names, or name the images' folder with data.images.",
            )
        return paths

    def _missing(self, name: str, folders: dict[str, str]) -> str:
        """A missing image's expected path: beside the found images that are listed with the same folder."""
        written_folder, _, file_name = name.rpartition("/")
        if written_folder in folders and not self.place.log.is_file(path := Path(folders[written_folder], file_name)):
            return str(path)
        return os.path.normpath(self.root / name)

    def _located(self, names: list[str], source: Path, split: str | None) -> dict[str, str]:
        bases = [self.root, source.parent] if self.place.data.images else [source.parent, self.root]
        direct: dict[str, str] = {}
        for base in dict.fromkeys(map(str, bases)):
            paths = {name: os.path.normpath(os.path.join(base, name)) for name in names}  # noqa: PTH118 (for speed)
            there = {name: path for name, path in paths.items() if self.place.log.is_file(path)}
            direct = there if len(there) > 2 * len(direct) else direct
            if len(direct) == len(names):
                return direct
        if 2 * len(direct) < len(names):
            return self._searched(names, source, split) or direct
        # Most paths resolved directly. Accept a search for the rest only if it agrees on those.
        with contextlib.suppress(InputError):
            searched = self._searched(names, source, split, is_quiet=True)
            if all(searched.get(name) == path for name, path in direct.items()):
                return searched
        return direct

    def _searched(self, names: list[str], source: Path, split: str | None, is_quiet: bool = False) -> dict[str, str]:
        if not (best := self._best_fit(names, source)):
            return {}
        spelling, scope, wanted = best
        depth = self._depth(list(wanted.values()), scope)
        by_base: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, one in wanted.items():
            for path in self._matches(one, scope, depth):
                by_base[_base_of(path, min(depth, len(one.folders)))][name].append(path)
        bases = self._chosen_bases(by_base, scope, depth, source, split)
        candidates: dict[str, list[str]] = defaultdict(list)
        for base in bases:
            for name, paths in by_base[base].items():
                candidates[name] += paths
        if bases and not is_quiet:
            self.place.log.choose(f"The images of {source} are taken from {some(bases)}{spelling}.")
        return _one_to_one(candidates, source)

    def _best_fit(self, names: list[str], source: Path) -> tuple[str, Path, dict[str, _Wanted]] | None:
        """The first spelling and nearest folder that match over half of the names, or else those matching most."""
        best = None
        most = 0
        parts = {name: caseless(name).split("/") for name in names}
        for spelling, spell in SPELLINGS.items():
            wanted = {
                name: _Wanted(tuple(part for part in folders if part not in ("", ".", "..")), spell(last))
                for name, (*folders, last) in parts.items()
            }
            for scope in self._scopes(source):
                if (count := sum(bool(self._matches(one, scope, 0)) for one in wanted.values())) > most:
                    best = (spelling, scope, wanted)
                    most = count
                if 2 * most > len(names):
                    return best
        return best

    def _scopes(self, source: Path) -> Iterator[Path]:
        """Folders to search: one named after the file (images/default for instances_default.json), then parents."""
        if len(named := self._folders_by_name.get(caseless(source.stem).removeprefix("instances_"), [])) == 1:
            yield named[0]
        yield from (folder for folder in source.parents if self.root in folder.parents)
        yield self.root

    def _depth(self, wanted: list[_Wanted], scope: Path) -> int:
        """How many trailing folders must match: as many as most paths do, and enough to tell all paths apart."""
        deepest = min(MAX_DEPTH, max(len(one.folders) for one in wanted))
        anywhere = sum(bool(self._matches(one, scope, 0)) for one in wanted)
        depth = 0
        while depth < deepest and (
            2 * sum(bool(self._matches(one, scope, depth + 1)) for one in wanted) >= anywhere
            or len({one.key(depth) for one in wanted}) < len(set(wanted))
        ):
            depth += 1
        return depth

    def _chosen_bases(
        self, by_base: dict[str, dict[str, list[str]]], scope: Path, depth: int, source: Path, split: str | None
    ) -> list[str]:
        """Keeps all base folders with disjoint file names. Of those that share names, keeps the best ranked."""
        if len(by_base) < 2:
            return list(by_base)
        most = max(map(len, by_base.values()))
        contents = defaultdict(set)
        for key, paths in self._index(scope, depth).items():
            for path in paths if key[1].startswith("/") else ():
                contents[_base_of(path, depth)].add(key)

        def rank(base: str) -> tuple[bool, ...]:
            parts = Path(base).relative_to(self.root).parts if Path(base).is_relative_to(self.root) else ()
            own_split = split_in(parts)
            return (
                2 * len(by_base[base]) >= most or bool(split and own_split == split),
                base in (str(source.parent), str(self.root)),
                own_split == split,
                own_split is None,
                not any(map(pairing.LABEL_FOLDER.fullmatch, parts)),
                bool(parts and pairing.IMAGE_FOLDER.fullmatch(parts[-1])),
            )

        chosen = []
        holders: dict[Key, str] = {}
        for base in sorted(by_base, key=lambda base: (rank(base), len(by_base[base]), base), reverse=True):
            shared = Counter(holders[key] for key in contents[base] if key in holders)
            if not shared or 2 * shared.total() < min(len(contents[base]), len(holders)):
                chosen.append(base)
                holders |= dict.fromkeys(contents[base], base)
            elif rank(rival := shared.most_common(1)[0][0]) == rank(base):
                raise InputError(
                    f"The images that {source} names could be those in {rival} or those in {base}.",
                    "Write paths with their folders, or name the images' folder with data.images.",
                )
        return chosen

    def _matches(self, wanted: _Wanted, scope: Path, depth: int) -> list[str]:
        return self._index(scope, min(depth, len(wanted.folders))).get(wanted.key(depth), [])

    def _index(self, scope: Path, depth: int) -> dict[Key, list[str]]:
        if (scope, depth) not in self._indexes:
            index = self._indexes[scope, depth] = {}
            prefix = str(scope).rstrip(os.sep)
            start, end = (bisect.bisect(self._images, prefix + mark) for mark in (os.sep, chr(ord(os.sep) + 1)))
            for path in self._images[start:end]:
                *folders, name = caseless(path).split(os.sep)  # noqa: PTH206 (a Path for each is slow)
                for spelling in (name, _stem_key(name.rpartition(".")[0])):
                    index.setdefault((_last(tuple(folders), depth), spelling), []).append(path)
        return self._indexes[scope, depth]

    @functools.cached_property
    def _images(self) -> list[str]:
        return sorted(filter(is_image, self.place.below(self.root)))

    @functools.cached_property
    def _folders_by_name(self) -> dict[str, list[Path]]:
        folders = defaultdict(list)
        for folder in map(Path, {_base_of(path, 0) for path in self._images}):
            folders[caseless(folder.name)].append(folder)
        return folders


def _one_to_one(candidates: dict[str, list[str]], source: Path) -> dict[str, str]:
    """Picks one file per name. A file that one name matches exactly is not used as another name's loose match."""

    def is_exact(name: str, path: str) -> bool:
        file_name = path.rpartition(os.sep)[2]
        return name.rpartition("/")[2] in (file_name, file_name.rpartition(".")[0])

    named = {path for name, paths in candidates.items() for path in paths if is_exact(name, path)}
    found = {}
    for name, paths in candidates.items():
        paths = [path for path in paths if is_exact(name, path)] or [path for path in paths if path not in named]
        if len(paths) > 1:
            raise InputError(
                f"{source} names {name!r}, which could be {some(paths)}.",
                "Write paths with their folders and extensions, or name the images' folder with data.images.",
            )
        if paths:
            found[name] = paths[0]
    return found


def _cleaned(written: str) -> str:
    """A path with forward slashes, from any system's path or from a URL."""
    name = written.strip().replace("\\", "/").replace("\0", "")
    if "://" in name or "?d=" in name:
        with contextlib.suppress(ValueError):
            url = urlsplit(name)
            return parse_qs(url.query).get("d", [unquote(url.path).lstrip("/")])[0]  # `d` is Label Studio's local file
    return name


def _last(folders: Folders, count: int) -> Folders:
    return folders[-count:] if count else ()


def _base_of(path: str, depth: int) -> str:
    """The path without its file name and its last `depth` folders."""
    return path.rsplit(os.sep, depth + 1)[0]
