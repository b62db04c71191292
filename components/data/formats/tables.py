"""Tables as spreadsheets save them: any common separator, any case, a title above the header. Every cell is text."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from striate.configs.errors import InputError

HEADER_ROWS = 20  # how far down the header may be

# What a formula leaves when it fails: #N/A, #REF!, #DIV/0!, #NAME?, the same in other languages, and #### for no room.
FORMULA_ERROR = re.compile(r"#([NН]/\w|NV|SAKNAS|PUUTTUU|YOK|[\w/¡¿ ]+[!?]|#+)|Err:\d+")  # noqa: RUF001

Rows = Iterator[tuple[str, dict[str, str]]]  # where each row is, for messages, and its cells by role


def is_error(cell: str) -> bool:
    return bool(FORMULA_ERROR.fullmatch(cell))


def read(text: str, path: Path, headers: dict[str, list[str]], needed: list[str]) -> Rows | None:
    """`headers` lists the names that each role's column may have. None if no row has those of the `needed` roles."""
    for delimiter in ",;\t|":
        rows = _rows(text, path, delimiter)
        for _, row in itertools.islice(rows, HEADER_ROWS):
            cells = [_plain(cell) for cell in row]
            columns = {
                role: next((name for name in map(_plain, names) if name in cells), None)
                for role, names in headers.items()
            }
            if all(columns[role] for role in needed):
                if twice := [name for name in columns.values() if name and cells.count(name) > 1]:
                    raise InputError(f"{path} has two columns named {twice[0]}.", "Rename one of them.")
                return _by_role(rows, {role: cells.index(name) for role, name in columns.items() if name}, row)
    return None


def _rows(text: str, path: Path, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield f"{path}, line {reader.line_num}", [cell.strip().strip("\ufeff\u200b") for cell in row]
    except csv.Error as error:
        raise InputError(f"{path} is not a well-formed CSV file: {error}.", "Check its quotation marks.") from None


def _by_role(rows: Iterator[tuple[str, list[str]]], columns: dict[str, int], header: list[str]) -> Rows:
    for place, row in rows:
        if any(row[len(header) :]):
            raise InputError(f"{place} has more cells than the header.", "Put quotes round cells with a separator.")
        cells = {role: row[column] if column < len(row) else "" for role, column in columns.items()}
        if any(cells.values()) and row != header:  # joined files repeat it
            yield place, cells


def _plain(header: str) -> str:
    return re.sub(r"[\s_-]", "", header).casefold()
