"""Finding users' files, and noticing when they change."""

import io
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from striate.components.core.artifact import digest
from striate.configs.errors import InputError, ReadFault

# HEIC is listed although it cannot be decoded, so that such photos are reported rather than overlooked.
IMAGE_SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".ppm",
        ".pgm",
        ".avif",
        ".heic",
    ]
)
WORKSPACE_MARKER = "striate-workspace.json"
CHECK_MARKER = ".striate-check.json"  # in a folder that `check` has written to
CLUTTER = frozenset(["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "$RECYCLE.BIN", "lost+found"])
MAX_ANNOTATION_BYTES = 2 * 1024**3


def walk(root: Path, empty_folders: bool = False) -> list[str]:
    """Every file below a folder, sorted. Follows links; skips hidden files, clutter and Striate's own folders.

    With `empty_folders`, those are listed too, each with a separator at its end.
    """

    def below(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            raise ReadFault(folder, error) from None
        if ancestors and any(entry.name in (WORKSPACE_MARKER, CHECK_MARKER) for entry in entries):
            return
        entries = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in CLUTTER]
        if empty_folders and not entries:
            yield folder + os.sep
        for entry in entries:
            yield from below(entry.path, ancestors | {real}) if entry.is_dir() else [entry.path]

    return list(below(str(root), frozenset()))


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in IMAGE_SUFFIXES


def caseless(name: str) -> str:
    """Normalises case and Unicode, so names that Windows or macOS treat as the same compare equal."""
    return unicodedata.normalize("NFC", name).casefold()


def stamp(path: str) -> str:
    """A fingerprint of size, mtime and ctime. The ctime catches edits that restore the mtime."""
    try:
        status = os.stat(path)  # noqa: PTH116 (building a Path costs more than the call)
    except OSError, ValueError:
        return "missing"
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def stamp_all(paths: Iterable[str]) -> str:
    return digest([(path, stamp(path)) for path in paths])


def read_bytes(path: Path) -> bytes:
    """An annotation or label file."""
    try:
        if path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{path} is larger than 2 GiB.", "Split it into several files.")
        return path.read_bytes()
    except FileNotFoundError, IsADirectoryError:
        raise InputError(f"{path} is not a file.", "Correct the path, or restore it.") from None
    except OSError as error:
        raise ReadFault(path, error) from None


def read_text(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8 (in a spreadsheet, `CSV UTF-8`).") from None


def some(names: Iterable[object], limit: int = 3) -> str:
    """A few names for a message."""
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")
