"""The labels of a table in which an image may have several: a 0/1 column for each, or a list in one cell."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from striate.components.core.files import some
from striate.components.data.formats import tables
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.renaming import Renaming
from striate.configs.errors import InputError

YES = re.compile(r"1([.,]0+)?(e\+?0+)?|true|yes|[yx✓]|wahr|vrai", re.IGNORECASE)
NO = re.compile(r"0([.,]0+)?(e\+?0+)?|false|no|n|falsch|faux", re.IGNORECASE)
MOSTLY = 0.5  # a column with this share of flags is a label's, and its other cells are mistakes
NO_LABEL_COLUMN = "Unlabeled"  # Roboflow sets it for an image without labels
SEPARATOR = re.compile(r"[,;|\n]")
QUOTED = re.compile(r""""([^"]*)"(\s*:)?|'([^']*)'(\s*:)?""")  # with the colon that makes it a key

Row = tuple[str, dict[str, str]]  # as `tables.read` gives it, with the other columns
LabelList = list[str] | None  # None for an image that nobody has labelled


def flag_columns(rows: list[Row]) -> list[str]:
    """The keys of the columns that say yes or no."""
    keys = [key for key in (rows[0][1] if rows else ()) if key.startswith(tables.OTHER)]
    filled = {key: [cells[key] for _, cells in rows if cells[key]] for key in keys}
    return [key for key, cells in filled.items() if cells and _flags_in(cells) >= MOSTLY * len(cells)]


def _flags_in(cells: list[str]) -> int:
    return sum(cells.count(cell) for cell in set(cells) if YES.fullmatch(cell) or NO.fullmatch(cell))


def from_columns(rows: list[Row], path: Path, renaming: Renaming, log: ReadLog) -> list[LabelList]:
    """An empty cell is a no only in a table that never writes one."""
    names = {key: _normal(key.removeprefix(tables.OTHER)) for key in flag_columns(rows)}
    log.choose(f"The labels are these columns of {path}: {some(names.values(), 20)}.")
    if skipped := [key[1:] for key in rows[0][1] if key.startswith(tables.OTHER) and key not in names]:
        log.choose(f"These columns of {path} do not hold 0 and 1, and are not read: {some(skipped, 20)}.")
    writes_no = any(NO.fullmatch(cells[key]) for _, cells in rows for key in names)
    checked = [key for key, name in names.items() if renaming(name) is not None]

    def labels(origin: str, cells: dict[str, str]) -> LabelList:
        if writes_no and not any(cells[key] for key in names):
            return None
        for key in checked:
            if not (YES.fullmatch(cells[key]) or NO.fullmatch(cells[key]) or not (cells[key] or writes_no)):
                raise InputError(
                    f"{origin} has {repr(cells[key]) if cells[key] else 'nothing'} under {names[key]}.",
                    f"Write 0 or 1. If that column is no label, add data.rename.{names[key]}=ignore.",
                )
        return [name for key, name in names.items() if YES.fullmatch(cells[key]) and name != NO_LABEL_COLUMN]

    return [labels(*row) for row in rows]


def from_cells(cells: list[str], path: Path, whole_names: Collection[str], log: ReadLog) -> list[LabelList]:
    """`whole_names` are never split, since the user has named them. One separator holds for the whole table."""
    lists = {cell: _items(cell) for cell in set(cells).difference(whole_names)}
    is_listed = any(items != [cell] for cell, items in lists.items() if cell)
    if not is_listed and (spaced := sorted(cell for cell in lists if len(cell.split()) > 1)):
        if _spaces_separate(lists.keys() - {""}):
            lists = {cell: cell.split() for cell in lists}
            log.choose(f"Spaces separate the labels of {path}, as in {spaced[0]!r}.")
        else:
            log.choose(f"{spaced[0]!r} in {path} is one label. To give an image several, put ; between them.")
    return [None if tables.is_error(cell) else [*map(_normal, lists.get(cell, [cell]))] for cell in cells]


def split(cell: str) -> list[str]:
    """One list, without the rest of a table to say whether spaces separate."""
    return [*map(_normal, _items(cell))]


def _items(cell: str) -> list[str]:
    """From `a; b`, `[1, 2]`, `['a', 'b']` or Label Studio's `{"choices": ["a", "b"]}`."""
    items: Iterable[str] = SEPARATOR.split(cell)
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        quoted = QUOTED.findall(cell)
        values = [double or single for double, key, single, other_key in quoted if not (key or other_key)]
        items = values if quoted else SEPARATOR.split(cell[1:-1])
    return [item.strip() for item in items if item.strip()]


def _spaces_separate(cells: set[str]) -> bool:
    """Whether words combine as labels do: a cell joins others, or there are more combinations than words."""
    words = {word for cell in cells for word in cell.split()}
    return len(cells) > len(words) or any(len(own := cell.split()) > 1 and cells.issuperset(own) for cell in cells)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)
