"""A CSV of image paths and labels."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from striate.components.core.files import is_image, read_text, some
from striate.components.data.dataset import Example
from striate.components.data.formats import tables
from striate.components.data.formats.image_finder import ImageFinder
from striate.components.data.formats.layouts import WrongTask
from striate.components.data.formats.place import Place
from striate.components.data.splits import split_named
from striate.configs.errors import InputError
from striate.configs.schema import Data

HEADER_BYTES = 20_000
OWN_COLUMNS = (["path", "action", "finding"], ["file", "score", "error"])  # of corrections, and of predictions
TOTAL = re.compile(r"[^./\\\d]*")  # a summary row, such as "Total", where other rows have a file name
SUFFIXES = (".csv", ".tsv")
HEADERS = {
    "path": ["path", "imagepath", "filepath", "filename", "file", "image", "imagename", "img", "imageid", "id"],
    "label": ["label", "class", "classname", "category", "labels", "target", "choice"],
    "split": ["split", "subset", "set"],
    "group": ["group"],
}


def read(place: Place) -> list[Example]:
    """A file, or the manifests at the top of a folder or of its splits. Other tables may lie there too."""
    paths = []
    for path in place.with_suffix(*SUFFIXES):
        max_depth = 2 if split_named(path.parent.name) else 1
        if place.root in path.parents[:max_depth] and path != place.data.corrections:
            paths.append(path)
    if place.is_file:
        paths = [] if place.path.suffix.lower() in (".json", ".xml") else [place.path]
    usable = [path for path in paths if place.is_file or _is_manifest(path, place)]
    by_split = [path for path in usable if place.split_of_annotations(path)]
    if len(usable) > 1 and not by_split:
        raise InputError(f"{some(usable)} could each be the list of labels.", "Name the right one with data.path.")
    if paths and not usable:
        raise _no_header(paths[0], place.data)
    finder = ImageFinder(place)
    return [example for path in by_split or usable for example in _examples(path, place, finder)]


def _examples(path: Path, place: Place, finder: ImageFinder) -> list[Example]:
    text = _from_one_hot(path) if path.name == "_classes.csv" else place.log.text(path)
    if (table := _table(text, path, place.data)) is None:
        raise _no_header(path, place.data)
    rows = list(table)
    splits = []
    has_extensions = 2 * sum(is_image(cells["path"]) for _, cells in rows) > len(rows)
    for origin, cells in rows:
        if not cells["path"] or (has_extensions and TOTAL.fullmatch(cells["path"])):
            raise InputError(f"{origin} names no image.", "Fill in the path, or take the row out.")
        if broken := [cell for role, cell in cells.items() if role != "label" and tables.is_error(cell)]:
            raise InputError(f"{origin} holds {broken[0]}, which a failed formula left.", "Correct that cell.")
        split = split_named(cells.get("split", ""))
        if cells.get("split") and not split:
            raise InputError(
                f"{origin} has the split {cells['split']!r}.", "Use train, val or test, or leave it empty."
            )
        splits.append(split or place.split_of_annotations(path))
    examples = []
    unlabelled = []
    images = finder.find([cells["path"] for _, cells in rows], path, splits)
    for (_, cells), image, split in zip(rows, images, splits, strict=True):
        if cells["label"] and not tables.is_error(cells["label"]):
            label = unicodedata.normalize("NFC", cells["label"])
            examples.append(Example({"image": image}, label, split, cells.get("group") or None))
        else:
            unlabelled.append(image)
    if not examples and not place.split_of_annotations(path):  # a competition's test.csv has none
        raise InputError(f"No row of {path} has a label.", "Fill them in, or name the column with data.label_column.")
    place.log.leave_out("unlabelled", f"rows of {path} whose label is empty or an error such as #N/A", unlabelled)
    place.log.choose(f"Labels are from {path}.")
    return examples


def _is_manifest(path: Path, place: Place) -> bool:
    """Checks only the header, whatever the encoding of the rest. Rejects Striate's own output tables."""
    start = place.log.content(path)[:HEADER_BYTES].decode("ascii", "ignore").replace("\0", "").replace("\r", "\n")
    if path.name == "_classes.csv":
        return "pixel value" not in start.lower()
    is_ours = any(tables.read(start, path, {name: [name] for name in own}, own) for own in OWN_COLUMNS)
    return not is_ours and _table(start, path, place.data) is not None


def _headers(data: Data) -> tuple[dict[str, list[str]], list[str]]:
    """The names that each role's column may have, and the roles that are needed."""
    named = {"path": data.path_column, "label": data.label_column, "group": data.group_column}
    headers = HEADERS | {role: [name] for role, name in named.items() if name}
    return headers, ["path", "label", *(["group"] if data.group_column else [])]


def _table(text: str, path: Path, data: Data) -> tables.Rows | None:
    return tables.read(text, path, *_headers(data))


def _no_header(path: Path, data: Data) -> InputError:
    headers, needed = _headers(data)
    # Columns that the user has named must be there; any other table may be about something else.
    kind = InputError if data.path_column or data.label_column or data.group_column else WrongTask
    return kind(
        f"{path} has no header row with the columns {' and '.join(headers[role][0] for role in needed)}.",
        "Add that row, or name your columns with data.path_column and data.label_column.",
    )


def _from_one_hot(path: Path) -> str:
    """Roboflow's _classes.csv has a column of 0 and 1 for each class."""
    content = read_text(path)
    delimiter = max(",;\t", key=content.partition("\n")[0].count)
    header, *rows = [*filter(any, csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True))] or [[]]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", "label"])
    for row in rows:
        names = [name for name, cell in zip(header[1:], row[1:], strict=False) if cell.strip() == "1"]
        if len(names) > 1:
            raise InputError(f"{path} gives {row[0]} several classes.", "Multi-label classification is not supported.")
        writer.writerow([row[0], *names])
    return text.getvalue()
