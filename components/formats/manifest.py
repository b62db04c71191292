"""A CSV of image paths and labels, as spreadsheets save it. Every cell is text."""

import csv
import io
import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any

from striate.components.dataset import Example, Finding
from striate.components.files import read_text, some
from striate.components.formats.image_finder import ImageFinder
from striate.components.splits import split_named
from striate.configs.errors import InputError
from striate.configs.schema import Data

SUFFIXES = (".csv", ".tsv")
HEADERS = {
    "path": ["path", "imagepath", "filepath", "filename", "file", "image", "imagename", "img", "imageid", "id"],
    "label": ["label", "class", "classname", "category", "labels", "target"],
    "split": ["split", "subset", "set"],
    "group": ["group"],
}
HEADER_ROWS = 20  # a title and notes may stand above the header


def read(path: Path, data: Data, findings: list[Finding]) -> list[Example]:
    finder, examples, unlabelled = ImageFinder(data.image_folder or path.parent), [], []
    try:
        rows, columns, width = _table(path, data)
        for row in rows:
            cells = {role: row[column].strip() if column < len(row) else "" for role, column in columns.items()}
            place = f"{path}, line {rows.line_num}"
            if any(cell.strip() for cell in row[width:]):
                raise InputError(f"{place} has more cells than the header.", "Put quotes round cells with a separator.")
            if not cells["path"] and not cells["label"]:
                continue
            if not cells["path"]:
                raise InputError(f"{place} has a label but no image.", "Fill in the path, or delete the row.")
            if not cells["label"]:
                unlabelled.append(cells["path"])
                continue
            split = split_named(cells.get("split", ""))
            if cells.get("split") and not split:
                raise InputError(
                    f"{place} has the split {cells['split']!r}.", "Use train, val or test, or leave it empty."
                )
            image = finder.find(cells["path"], path, split) or str(finder.root / cells["path"])
            label = unicodedata.normalize("NFC", cells["label"])
            examples.append(Example({"image": image}, label, split, cells.get("group") or None))
    except csv.Error as error:
        raise InputError(f"{path} is not a well-formed CSV file: {error}.", "Check its quotation marks.") from None
    if unlabelled:
        message = f"Left out {len(unlabelled)} rows of {path} that have no label: {some(unlabelled)}."
        findings.append(Finding("unlabelled", message, unlabelled))
    return examples


def has_header(path: Path, data: Data) -> bool:
    try:
        _table(path, data)
    except (InputError, csv.Error):
        return False
    return True


def _table(path: Path, data: Data) -> tuple[Any, dict[str, int], int]:
    """A reader of the rows below the header, each role's column, and the header's width."""
    text = _from_one_hot(path) if path.name == "_classes.csv" else read_text(path)
    named = {"path": data.path_column, "label": data.label_column, "group": data.group_column}
    headers = HEADERS | {role: [_plain(name)] for role, name in named.items() if name}
    needed = ["path", "label", *(["group"] if data.group_column else [])]
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in itertools.islice(rows, HEADER_ROWS):
            cells = [_plain(cell) for cell in row]
            found = {role: next((name for name in names if name in cells), None) for role, names in headers.items()}
            if all(found[role] for role in needed):
                if twice := [name for name in found.values() if name and cells.count(name) > 1]:
                    raise InputError(f"{path} has two columns named {twice[0]}.", "Rename or delete one of them.")
                return rows, {role: cells.index(name) for role, name in found.items() if name}, len(row)
    raise InputError(
        f"{path} has no header row with the columns {' and '.join(headers[role][0] for role in needed)}.",
        "Add that row, or name your columns with data.path_column and data.label_column.",
    )


def _from_one_hot(path: Path) -> str:
    """Roboflow's _classes.csv has a column of 0 and 1 for each class."""
    header, *rows = [*filter(None, csv.reader(io.StringIO(read_text(path)), skipinitialspace=True))] or [[]]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", "label"])
    for row in rows:
        names = [name for name, cell in zip(header[1:], row[1:], strict=False) if cell.strip() == "1"]
        if len(names) > 1:
            raise InputError(f"{path} gives {row[0]} several classes.", "Multi-label classification is not supported.")
        writer.writerow([row[0], *names])
    return text.getvalue()


def _plain(header: str) -> str:
    return re.sub(r"[\s_-]", "", header).casefold()
