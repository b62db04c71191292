"""A CSV of image paths and labels."""

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from striate.components.core.files import is_image, some
from striate.components.data.dataset import Example
from striate.components.data.formats import label_lists, tables
from striate.components.data.formats.image_finder import ImageFinder
from striate.components.data.formats.label_lists import Row
from striate.components.data.formats.layouts import WrongTask, single_label
from striate.components.data.formats.place import Place
from striate.components.data.renaming import Renaming
from striate.components.data.splits import split_named
from striate.configs.errors import InputError
from striate.configs.schema import Data

HEADER_BYTES = 20_000
SAMPLED_ROWS = 200
ROBOFLOW = "_classes.csv"  # has a column of 0 and 1 for each class
LIST_HEADERS = ["labels", "tags", "classes", "categories", "choices"]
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
    """One class for each image."""

    def has_labels(path: Path) -> bool:
        if path.name == ROBOFLOW:
            return "pixel value" not in _start(path, place).lower()
        return _table(_start(path, place), path, place.data) is not None

    def labelled_rows(path: Path) -> tuple[list[Row], list[Any]]:
        if path.name == ROBOFLOW:
            rows, lists = _rows_and_lists(path, place)
            sources = (f"{origin}: {cells['path']}" for origin, cells in rows)
            return rows, [single_label(names or [], source) for source, names in zip(sources, lists, strict=True)]
        if (table := _table(place.log.text(path), path, place.data)) is None:
            raise _unusable(path, place)
        rows = list(table)
        names = [unicodedata.normalize("NFC", cells["label"]) for _, cells in rows]
        return rows, [name if name and not tables.is_error(name) else None for name in names]

    paths, others = _manifests(place, has_labels)
    if others and not paths:
        raise _unusable(others[0], place)
    finder = ImageFinder(place)
    return [example for path in paths for example in _examples(path, *labelled_rows(path), place, finder)]


def read_lists(place: Place) -> list[Example]:
    """Any number of labels for each image. An image's rows in a table of lists add up."""
    paths, others = _manifests(place, lambda path: _has_lists(path, place))
    if others and not paths:
        raise _no_lists(others[0], place.data)
    finder = ImageFinder(place)
    examples: dict[object, Example] = {}
    for path in paths:
        rows, lists = _rows_and_lists(path, place)
        for example in _examples(path, rows, lists, place, finder):
            key = (example.path, example.split) if "label" in rows[0][1] else id(example)
            first = examples.setdefault(key, example)
            first.target = sorted({*first.target, *example.target})
    return list(examples.values())


def _manifests(place: Place, has_labels: Callable[[Path], bool]) -> tuple[list[Path], list[Path]]:
    """A file, or the manifests at the top of a folder or of its splits. And the other tables that lie there."""
    if place.is_file:
        return [] if place.path.suffix.lower() in (".json", ".xml") else [place.path], []
    paths = []
    for path in place.with_suffix(*SUFFIXES):
        max_depth = 2 if split_named(path.parent.name) else 1
        if place.root in path.parents[:max_depth] and path != place.data.corrections:
            paths.append(path)
    usable = [path for path in paths if not _is_ours(path, place) and has_labels(path)]
    by_split = [path for path in usable if place.split_of_annotations(path)]
    if len(usable) > 1 and not by_split:
        raise InputError(f"{some(usable)} could each be the list of labels.", "Name the right one with data.path.")
    return by_split or usable, [path for path in paths if path not in usable]


def _examples(path: Path, rows: list[Row], targets: list[Any], place: Place, finder: ImageFinder) -> list[Example]:
    """A row whose target is None has not been labelled."""
    splits = []
    has_extensions = 2 * sum(is_image(cells["path"]) for _, cells in rows) > len(rows)
    for origin, cells in rows:
        if not cells["path"] or (has_extensions and TOTAL.fullmatch(cells["path"])):
            raise InputError(f"{origin} names no image.", "Fill in the path, or take the row out.")
        if broken := [cells[role] for role in ("path", "split", "group") if tables.is_error(cells.get(role, ""))]:
            raise InputError(f"{origin} holds {broken[0]}, which a failed formula left.", "Correct that cell.")
        split = split_named(cells.get("split", ""))
        if cells.get("split") and not split:
            raise InputError(
                f"{origin} has the split {cells['split']!r}.", "Use train, val or test, or leave it empty."
            )
        splits.append(split or place.split_of_annotations(path))
    if not any(targets):
        if not place.split_of_annotations(path):  # a competition's test.csv has none
            cure = "Fill them in, or name the column with data.label_column."
            raise InputError(f"No row of {path} has a label.", cure)
        targets = [None] * len(rows)
    examples = []
    unlabelled = []
    images = finder.find([cells["path"] for _, cells in rows], path, splits)
    for (_, cells), image, target, split in zip(rows, images, targets, splits, strict=True):
        if target is None:
            unlabelled.append(image)
        else:
            examples.append(Example({"image": image}, target, split, cells.get("group") or None))
    place.log.leave_out("unlabelled", f"rows of {path} whose label is empty or an error such as #N/A", unlabelled)
    place.log.choose(f"Labels are from {path}.")
    return examples


def _start(path: Path, place: Place) -> str:
    """The first lines, whatever the encoding of the rest."""
    return place.log.content(path)[:HEADER_BYTES].decode("ascii", "ignore").replace("\0", "").replace("\r", "\n")


def _is_ours(path: Path, place: Place) -> bool:
    """Whether it is one of Striate's own output tables."""
    return any(tables.read(_start(path, place), path, {name: [name] for name in own}, own) for own in OWN_COLUMNS)


def _headers(data: Data) -> tuple[dict[str, list[str]], list[str]]:
    """The names that each role's column may have, and the roles that are needed."""
    named = {"path": data.path_column, "label": data.label_column, "group": data.group_column}
    headers = HEADERS | {role: [name] for role, name in named.items() if name}
    return headers, ["path", "label", *(["group"] if data.group_column else [])]


def _table(text: str, path: Path, data: Data) -> tables.Rows | None:
    return tables.read(text, path, *_headers(data))


def _table_of_lists(text: str, path: Path, data: Data) -> tables.Rows | None:
    """Under Roboflow's header every column but the first is a class, even one named `label` or `set`."""
    headers, needed = _headers(data)
    if not data.label_column:
        headers["label"] = [*LIST_HEADERS, *headers["label"]]
        needed.remove("label")
    return tables.read(text, path, {"path": headers["path"]} if path.name == ROBOFLOW else headers, needed, others=True)


def _first_rows(path: Path, place: Place) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(InputError):  # the last row is cut off, and other faults are reported when it is read
        rows.extend(itertools.islice(_table_of_lists(_start(path, place), path, place.data) or (), SAMPLED_ROWS))
    return rows


def _has_lists(path: Path, place: Place) -> bool:
    rows = _first_rows(path, place)
    return bool(rows) and ("label" in rows[0][1] or bool(label_lists.flag_columns(rows)))


def _rows_and_lists(path: Path, place: Place) -> tuple[list[Row], list[Any]]:
    """A column of lists comes before any 0/1 columns, which then say something else."""
    rows = list(_table_of_lists(place.log.text(path), path, place.data) or ())
    renaming = Renaming(place.data.rename)
    if rows and "label" in rows[0][1]:
        return rows, label_lists.from_cells([cells["label"] for _, cells in rows], path, renaming.names, place.log)
    if not label_lists.flag_columns(rows):
        raise _no_lists(path, place.data)
    return rows, label_lists.from_columns(rows, path, renaming, place.log)


def _unusable(path: Path, place: Place) -> InputError:
    """Why a table gives no class for each image."""
    if len(label_lists.flag_columns(_first_rows(path, place))) > 1 and not place.data.label_column:
        return WrongTask(
            f"{path} has a 0/1 column for each label, so the data is multi-label.",
            "Use the recipe `multilabel`. To classify by one column, name it with data.label_column.",
        )
    headers, needed = _headers(place.data)
    return _error_type(place.data)(
        f"{path} has no header row with the columns {' and '.join(headers[role][0] for role in needed)}.",
        "Add that row, or name your columns with data.path_column and data.label_column.",
    )


def _no_lists(path: Path, data: Data) -> InputError:
    return _error_type(data)(
        f"{path} has no header row with a column of paths, and then a 0/1 column for each label or a column of lists.",
        "Add that row, or name your columns with data.path_column and data.label_column.",
    )


def _error_type(data: Data) -> type[InputError]:
    """Columns that the user has named must be there; any other table may be about something else."""
    return InputError if data.path_column or data.label_column or data.group_column else WrongTask
