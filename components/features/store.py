"""Arrays on disk, by key, within a budget. Any file may be lost at any time, since its array can be computed again."""

import contextlib
import io
import mmap
import os
import re
import shutil
import threading
import uuid
from collections.abc import Container, Iterator
from pathlib import Path

import google_crc32c
import numpy as np

CHECKSUM_BYTES = 4
FILE_OVERHEAD = 128 + CHECKSUM_BYTES  # with NumPy's header
DISK_RESERVE = 2 * 10**9  # bytes that the store leaves free, whatever its budget
OWN_FILE = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{32})?")  # a key, or a file that was still being written


class FeatureStore:
    """A file holds one array in NumPy's format, followed by its CRC-32C."""

    def __init__(self, folder: Path, max_gigabytes: float = 0, method: str = "") -> None:
        """`method` is a digest of the code and libraries that compute features, for callers to put in their keys."""
        self.folder = folder
        self.max_bytes = max_gigabytes * 1e9
        self.method = method
        self._used: int | None = None
        self._checked: dict[str, tuple[tuple[int, ...], np.dtype, int]] = {}  # shape, type and offset, by key
        self._lock = threading.Lock()

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key

    def files(self) -> Iterator[Path]:
        return (path for path in self.folder.glob("??/*") if OWN_FILE.fullmatch(path.name))

    def touch(self, key: str) -> bool:
        """Marks an array as recently used. Returns whether it is there."""
        try:
            os.utime(self._path(key))
        except OSError:
            return False
        return True

    def read(self, key: str) -> np.ndarray | None:
        """None if the file is missing or damaged. The array is mapped, so a crop reads only its own part.

        The whole file is read once, to check it.
        """
        try:
            with self._path(key).open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError, ValueError:  # the second for an empty file
            return None
        if key not in self._checked:
            if _checksum(data := mapped[:-CHECKSUM_BYTES]) != mapped[-CHECKSUM_BYTES:] or not data:
                return None
            values = np.load(io.BytesIO(data))
            self._checked[key] = values.shape, values.dtype, len(data) - values.nbytes
        shape, dtype, offset = self._checked[key]
        values = np.ndarray(shape, dtype, mapped, offset)
        return values if values.nbytes > mmap.PAGESIZE else values.copy()

    def write(self, key: str, values: np.ndarray) -> bool:
        """Returns false, and stores nothing, if the budget or the disk has no room."""
        np.save(buffer := io.BytesIO(), values)
        data = buffer.getvalue()
        path = self._path(key)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            if not self._reserve(CHECKSUM_BYTES + len(data)):
                return False
            path.parent.mkdir(exist_ok=True)
            unfinished.write_bytes(data + _checksum(data))
            unfinished.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                unfinished.unlink()
            return False
        return True

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if self._used is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._used = sum(path.stat().st_size for path in self.files())
            if self._used + size > self.max_bytes or shutil.disk_usage(self.folder).free < DISK_RESERVE + size:
                return False
            self._used += size
            return True

    def make_room(self, size: float, wanted: Container[str]) -> None:
        """Removes files until `size` more bytes fit the budget: the least recently used first, and `wanted` ones last.

        Wanted files go only if the store is over its budget without the new bytes, as when that has been lowered.
        """
        files = sorted(
            (path.name in wanted, (stat := path.stat()).st_mtime, stat.st_size, path) for path in self.files()
        )
        used = sum(file_size for _, _, file_size, _ in files)
        for is_wanted, _, file_size, path in files:
            if used + (0 if is_wanted else size) <= self.max_bytes:
                break
            path.unlink()
            used -= file_size
        self._used = None


def _checksum(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(CHECKSUM_BYTES)
