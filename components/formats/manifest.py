"""A CSV of image paths and labels."""

import csv
import io
import unicodedata
from pathlib import Path

from striate.components.dataset import Example, Finding
from striate.components.files import read_text, some
from striate.components.formats import tables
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


def read(path: Path, data: Data, findings: list[Finding]) -> list[Example]:
    finder, examples, unlabelled = ImageFinder(data.image_folder or path.parent), [], []
    for place, cells in _table(path, data):
        if not cells["path"]:
            raise InputError(f"{place} names no image.", "Fill in the path, or delete the row.")
        split = split_named(cells.get("split", ""))
        if cells.get("split") and not split:
            raise InputError(f"{place} has the split {cells['split']!r}.", "Use train, val or test, or leave it empty.")
        image = finder.find(cells["path"], path, split) or str(finder.root / cells["path"])
        if label := unicodedata.normalize("NFC", cells["label"]):
            examples.append(Example({"image": image}, label, split, cells.get("group") or None))
        else:
            unlabelled.append(image)
    if unlabelled:
        message = f"Left out {len(unlabelled)} rows of {path} that have no label: {some(unlabelled)}."
        findings.append(Finding("unlabelled", message, unlabelled))
    return examples


def has_header(path: Path, data: Data) -> bool:
    try:
        _table(path, data)
    except InputError:
        return False
    return True


def _table(path: Path, data: Data) -> tables.Rows:
    named = {"path": data.path_column, "label": data.label_column, "group": data.group_column}
    headers = HEADERS | {role: [name] for role, name in named.items() if name}
    needed = ["path", "label", *(["group"] if data.group_column else [])]
    rows = tables.read(_from_one_hot(path) if path.name == "_classes.csv" else read_text(path), path, headers, needed)
    if rows is None:
        raise InputError(
            f"{path} has no header row with the columns {' and '.join(headers[role][0] for role in needed)}.",
            "Add that row, or name your columns with data.path_column and data.label_column.",
        )
    return rows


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
