"""YOLO: a text file for each image, with a class number and a box or polygon in fractions on each line."""

import math
import re
from pathlib import Path
from typing import Any

from striate.components.dataset import Example, Finding
from striate.components.files import is_image, read_text, walk
from striate.components.formats import legend, pairing
from striate.components.splits import split_in, split_named
from striate.configs import yaml_text
from striate.configs.errors import InputError


def read(place: Path, files: list[str], names: list[str] | None, findings: list[Finding]) -> list[Example]:
    """Reads a folder, or the folder of a data.yaml. Empty if there are no label files."""
    root = place.parent if place.is_file() else place
    files = walk(root) if place.is_file() else files
    texts = [
        path for path in files if path.lower().endswith(".txt") and not {"ImageSets", "labelTxt"} & {*Path(path).parts}
    ]
    images = list(filter(is_image, files))
    pairs = pairing.pair(images, texts, root)
    if not pairs:
        return []
    described = [place] if place.is_file() else [Path(path) for path in files if path.endswith((".yaml", ".yml"))]
    described += [path for path in root.parent.glob("data.y*ml") if not described]  # a split folder named outright
    settings = next((tree for tree in map(yaml_text.read, described) if "names" in tree), {})
    known = dict(enumerate(names)) if names else _names(settings, Path(next(iter(pairs.values()))), root)
    listed = _listed_splits(settings, texts, set(pairs.values()))
    pairing.report_spare([text for text in texts if Path(text).name not in legend.FILE_NAMES], pairs, findings)
    examples = []
    for image in pairing.in_labelled_folders(images, pairs, findings):  # no label file there means no objects
        parts, labels = Path(image).relative_to(root).parts, pairs.get(image)
        tails = (parts[start:end] for end in (len(parts), len(parts) - 1) for start in range(end))
        split = next((listed[tail] for tail in tails if tail in listed), None) or split_in(parts[:-1])
        target: dict[str, Any] = {"size": "fractions", "objects": _objects(Path(labels), known) if labels else []}
        extra = {
            "source": labels or image,
            "category_ids": {found["label"]: found.pop("number") for found in target["objects"]},
        }
        examples.append(Example({"image": image} | ({"labels": labels} if labels else {}), target, split, extra=extra))
    return examples


def _names(settings: dict[str, Any], labels: Path, root: Path) -> dict[int, str] | None:
    names = settings.get("names")
    if isinstance(names, dict) and all(number.isdigit() for number in names):
        return {int(number): str(name) for number, name in names.items()}
    if isinstance(names, list):
        return dict(enumerate(map(str, names)))
    found = legend.find([folder for folder in labels.parents if folder.is_relative_to(root)])
    return dict(enumerate(found.names)) if found else None


def _listed_splits(settings: dict[str, Any], texts: list[str], labels: set[str]) -> dict[tuple[str, ...], str]:
    """Splits by the end of an image's or its folder's path, from data.yaml and from lists such as train.txt."""
    written = [(path, split) for split in ("train", "val", "test") if isinstance(path := settings.get(split), str)]
    for text in texts:
        if text not in labels and (split := split_named(Path(text).stem)):
            written += [(line.strip(), split) for line in read_text(Path(text)).splitlines() if is_image(line.strip())]
    claims: dict[tuple[str, ...], set[str]] = {}
    for path, split in written:
        parts = tuple(part for part in re.split(r"[\\/]", path) if part not in ("", ".", ".."))
        for start in range(len(parts) if is_image(path) else min(1, len(parts))):
            claims.setdefault(parts[start:], set()).add(split)
    return {tail: splits.pop() for tail, splits in claims.items() if len(splits) == 1}


def _objects(path: Path, names: dict[int, str] | None) -> list[dict[str, Any]]:
    objects = []
    for line, text in enumerate(read_text(path).splitlines(), 1):
        if not text.strip():
            continue
        try:
            number, *values = map(float, text.split())
        except ValueError:
            number, values = 0, []
        is_shape = len(values) == 4 or (len(values) >= 6 and len(values) % 2 == 0)
        if not (is_shape and number.is_integer() and all(math.isfinite(value) and abs(value) <= 2 for value in values)):
            raise InputError(
                f"{path}, line {line} is not a YOLO label: {text[:60]!r}.",
                "Write a class number, then x, y, width and height or a polygon's points, as fractions of the image.",
            )
        if names is not None and int(number) not in names:
            raise InputError(
                f"{path}, line {line} has the class {number:.0f}, which has no name.", "Add it to the names."
            )
        found: dict[str, Any] = {
            "id": line,
            "number": int(number),
            "label": names[int(number)] if names else f"{number:.0f}",
        }
        if len(values) == 4:
            x, y, width, height = values
            objects.append(found | {"box": [x - width / 2, y - height / 2, x + width / 2, y + height / 2]})
        else:
            objects.append(found | {"segmentation": [values]})
    return objects
