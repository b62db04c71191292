"""Tables as spreadsheets save them: any common separator, any case, a title above the header. Every cell is text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from striate.configs.errors import InputError

HEADER_ROWS = 20  # how far down the header may be

# What a formula leaves when it fails: #N/A, #REF!, #DIV/0!, #NAME?, the same in other languages, and #### for no room.
FORMULA_ERROR = re.compile(r"#([NН]/\w|NV|SAKNAS|PUUTTUU|YOK|[\w/¡¿ ]+[!?]|#+)|Err:\d+")  # noqa: RUF001

OTHER = "+"  # marks the header of a column that has no role

Rows = Iterator[tuple[str, dict[str, str]]]  # where each row is, for messages, and its cells by role


def is_error(cell: str) -> bool:
    return bool(FORMULA_ERROR.fullmatch(cell))


def read(text: str, path: Path, headers: dict[str, list[str]], needed: list[str], others: bool = False) -> Rows | None:
    """`headers` lists the names that each role's column may have. None if no row has those of the `needed` roles.

    With `others`, rows also hold the remaining columns, each under `OTHER` and its header.
    """
    for delimiter in ",;\t|":
        rows = _rows(text, path, delimiter)
        for _, row in itertools.islice(rows, HEADER_ROWS):
            cells = [_plain(cell) for cell in row]
            names = {
                role: next((name for name in map(_plain, names) if name in cells), None)
                for role, names in headers.items()
            }
            if not all(names[role] for role in needed) or (others and sum(map(bool, row)) < 2):
                continue
            columns = {role: cells.index(name) for role, name in names.items() if name}
            twice = [name for name in names.values() if name and cells.count(name) > 1]
            if others:
                twice += [name for name, count in Counter(row).items() if name and count > 1]
                taken = set(columns.values())
                columns |= {OTHER + name: index for index, name in enumerate(row) if name and index not in taken}
            if twice:
                raise InputError(f"{path} has two columns named {twice[0]}.", "Rename one of them.")
            return _by_role(rows, columns, row)
    return None


def _rows(text: str, path: Path, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield f"{path}, line {reader.line_num}", [cell.strip().strip("\ufeff\u200b\0") for cell in row]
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
