"""The label files that name a layout's classes, and sometimes give their colours."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from striate.components.files import read_text
from striate.configs.errors import InputError

FILE_NAMES = (
    *("labelmap.txt", "label_colors.txt", "class_dict.csv", "_classes.csv", "dataset_meta.json"),
    *("classes.txt", "class_names.txt", "labels.txt", "obj.names"),
)
RGB = r"(?P<r>\d+)[\s,;]+(?P<g>\d+)[\s,;]+(?P<b>\d+)"
LINES = [
    re.compile(rf"(?P<name>.+?)\s*[:,;\t ]\s*{RGB}[:\s].*"),  # CVAT: road:128,64,128::
    re.compile(rf"{RGB}[\s,;]+(?P<name>.+)"),  # CamVid: 128 64 128 road
    re.compile(r"(?P<index>\d+)\s*[,;:\t]\s*(?P<name>.+)"),  # Roboflow: 3, road
    re.compile(r"(?P<name>.+)"),
]


@dataclass(frozen=True)
class Legend:
    names: list[str]
    colours: list[int] | None = None  # packed
    origin: str = ""


def find(folders: list[Path]) -> Legend | None:
    """From the first of the folders that has a label file."""
    for folder in folders:
        for name in FILE_NAMES:
            if (folder / name).is_file():
                return _read(folder / name)
    return None


def _read(path: Path) -> Legend:
    try:
        names, colours = _from_json(path) if path.suffix == ".json" else _from_lines(path)
        if not names or len(set(names)) < len(names):
            raise ValueError("a name is missing or repeated")
        return Legend(
            names, [(r << 16) | (g << 8) | b for r, g, b in colours] if len(colours) == len(names) else None, str(path)
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a list of classes: {error}.", "Correct it, or set data.classes.") from None


def _from_json(path: Path) -> tuple[list[str], list[list[int]]]:
    meta = json.loads(read_text(path))
    names = meta.get("labels") or [meta["label_map"][key] for key in sorted(meta["label_map"], key=int)]
    return [str(name) for name in names], meta.get("segmentation_colors", [])


def _from_lines(path: Path) -> tuple[list[str], list[list[int]]]:
    lines = [line.replace('"', "").strip(" \t,;") for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    if path.suffix == ".csv":
        lines = [line for line in lines if re.search(r"(^|[,;\t])\s*\d+\s*($|[,;\t])", line)]  # not the header or title
    for pattern in LINES:
        rows = [match.groupdict() for line in lines if (match := pattern.fullmatch(f"{line} "))]
        if len(rows) == len(lines):
            break
    if rows and "index" in rows[0]:
        named = {int(row["index"]): row["name"].strip() for row in rows}
        return [named.get(index, str(index)) for index in range(min(max(named), 65535) + 1)], []
    return [row["name"].strip() for row in rows], [
        [int(row[channel]) for channel in "rgb"] for row in rows if "r" in row
    ]
