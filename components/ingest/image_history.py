"""A workspace's record of every image that it has read: its copies, and its position in the automatic split.

Unlike a cached step, this cannot be rebuilt from the current data, so it is stored outside the artifacts.
"""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from striate.configs.errors import StriateError

SCHEMA = """
CREATE TABLE IF NOT EXISTS images (hash TEXT PRIMARY KEY, copy_group TEXT NOT NULL, position REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS images_by_copy_group ON images (copy_group);
"""


class KnownImage(NamedTuple):
    hash: str  # of its pixels, or of a file that has held them
    copy_group: str  # shared by the resized, recompressed and flipped copies of one photo
    position: float | None  # see `splits.assign`; None if its split has always been given


class ImageHistory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def recall(self, hashes: Iterable[str]) -> dict[str, KnownImage]:
        """The known ones among these images, and all their copies, by hash."""
        with self._transaction() as database:
            database.execute("CREATE TEMP TABLE wanted (hash TEXT)")
            database.executemany("INSERT INTO wanted VALUES (?)", ((content,) for content in hashes))
            rows = database.execute(
                "SELECT * FROM images WHERE copy_group IN "
                "(SELECT copy_group FROM wanted CROSS JOIN images USING (hash))"
            )
            return {row[0]: KnownImage(*row) for row in rows}

    def remember(self, images: Iterable[KnownImage]) -> None:
        """An image's position is never replaced."""
        with self._transaction() as database:
            database.executemany(
                "INSERT INTO images VALUES (?, ?, ?) ON CONFLICT (hash) DO UPDATE "
                "SET copy_group = excluded.copy_group, position = coalesce(position, excluded.position)",
                images,
            )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path)) as database, database:
                database.executescript(SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            raise StriateError(
                f"{self.path} cannot be used: {error}.",
                "Check the disk. If the file is damaged, delete it; the splits are then taken from the last runs.",
            ) from None
