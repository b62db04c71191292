"""Reads label maps: files that give a layout's class names, and sometimes their colours."""

import functools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from striate.components.core.files import read_text
from striate.components.data.dataset import Example
from striate.components.data.formats import tables
from striate.components.data.formats.read_log import ReadLog
from striate.configs.errors import InputError
from striate.configs.schema import Data

FILE_NAMES = (
    *("labelmap.txt", "label_colors.txt", "class_dict.csv", "_classes.csv", "dataset_meta.json"),
    *("classes.txt", "class_names.txt", "labels.txt", "obj.names"),
)
HEADERS = {
    "name": ["name", "class", "classname", "classnames", "label"],
    "index": ["pixelvalue", "index"],
    **{channel[0]: [channel[0], channel] for channel in ("red", "green", "blue")},
}
RGB = r"(?P<r>\d+)[\s,]+(?P<g>\d+)[\s,]+(?P<b>\d+)"
LINES = [
    re.compile(rf"(?P<name>.+?)[:\s]+{RGB}(:.*)?"),  # CVAT: road:128,64,128::
    re.compile(rf"{RGB}\s+(?P<name>.+)"),  # CamVid: 128 64 128 road
    re.compile(r"(?P<name>[^:]+):[\d, ]*:[^:]*:[^:]*"),  # CVAT, without colours
    re.compile(r"(?P<name>.+)"),
]
NUMBERED = re.compile(r"(\d{1,3})[\s:,;]+(\S.*)")
COMMENT = re.compile(r"#(\s|label:|$)")  # `#8 screw` is a name

Rows = list[dict[str, str]]  # each has a name, and may have an index or r, g and b


@dataclass(frozen=True)
class LabelMap:
    names: list[str]
    colours: list[int] | None = None  # packed as 0xRRGGBB
    origin: str = ""


def nearest(folder: Path, top: Path, log: ReadLog) -> LabelMap | None:
    """From the first label file in the folder or above it, as far as `top`."""
    folders = [above for above in (folder, *folder.parents) if above.is_relative_to(top)]
    if path := next(filter(log.is_file, (above / name for above in folders for name in FILE_NAMES)), None):
        log.choose(f"Class names are from {path}.")
        return read(path)
    return None


def of_masks(examples: list[Example], data: Data, log: ReadLog) -> list[LabelMap | None]:
    """The label map of each example. Splits that were exported separately may number their classes differently."""
    if data.classes:
        colours = [int(colour[1:], 16) for colour in data.colours or []]
        return [LabelMap(data.classes, colours or None, "data.classes")] * len(examples)
    find = functools.cache(lambda folder, top: nearest(Path(folder), Path(top), log))
    return [find(example.files["mask"].rpartition(os.sep)[0], example.extra["root"]) for example in examples]


def read(path: Path) -> LabelMap:
    try:
        rows = {".json": _from_json, ".csv": _from_table}.get(path.suffix.lower(), _from_lines)(path)
        if errors := [row["name"] for row in rows if tables.is_error(row["name"])]:
            raise ValueError(f"{errors[0]} is a spreadsheet's error, not a name")
        if not rows or not all(row["name"] for row in rows) or len({row["name"] for row in rows}) < len(rows):
            raise ValueError("a name is missing or repeated")
        by_index = {_byte(row["index"]) if "index" in row else place: row for place, row in enumerate(rows)}
        names = [by_index[index]["name"] if index in by_index else str(index) for index in range(max(by_index) + 1)]
        has_colours = len(names) == len(rows) and all({*"rgb"} <= row.keys() for row in rows)
        colours = None
        if has_colours:
            colours = [int.from_bytes([_byte(by_index[i][part]) for part in "rgb"]) for i in range(len(rows))]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a list of classes: {error}.", "Correct it, or set data.classes.") from None
    return LabelMap(names, colours, str(path))


def _byte(text: str) -> int:
    if (value := float(text)) not in range(256):
        raise ValueError(f"{text} is not a whole number from 0 to 255")
    return int(value)


def _from_json(path: Path) -> Rows:
    meta = json.loads(read_text(path))
    names = meta.get("labels") or [meta["label_map"][key] for key in sorted(meta["label_map"], key=int)]
    colours = meta.get("segmentation_colors") or [[]] * len(names)
    return [
        {"name": "" if name is None else str(name), **dict(zip("rgb", rgb, strict=False))}
        for name, rgb in zip(names, colours, strict=True)
    ]


def _from_table(path: Path) -> Rows:
    return [cells for _, cells in tables.read(read_text(path), path, HEADERS, ["name"]) or ()]


def _from_lines(path: Path) -> Rows:
    spaced = [line for line in map(str.strip, read_text(path).strip().splitlines()) if not COMMENT.match(line)]
    lines = list(filter(None, spaced))
    if 0 < len(spaced) - len(lines) < len(lines) - 1:
        raise ValueError("it has an empty line among the names, which some tools count as a class and others skip")
    numbered = [NUMBERED.fullmatch(line) for line in lines]
    if len(lines) > 1 and [match and int(match[1]) for match in numbered] == list(range(len(lines))):
        has_colours = all(map(LINES[1].fullmatch, lines))
        lines = lines if has_colours else [match[2] for match in numbered if match]
    readings = ([pattern.fullmatch(line) for line in lines] for pattern in LINES)
    return [match.groupdict() for match in next(filter(all, readings)) if match]
