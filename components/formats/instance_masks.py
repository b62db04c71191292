"""Masks in which each object has a value of its own."""

from pathlib import Path

import numpy as np

from striate.components import images, parallel
from striate.components.dataset import Example, Finding
from striate.components.formats import legend, mask_files, mask_folders, outlines, voc
from striate.configs.errors import InputError

MAX_OBJECTS = 5000


def read(place: Path, names: list[str] | None, findings: list[Finding], is_split: bool) -> list[Example]:
    """Classes come from VOC's class masks, or from Cityscapes' `class * 1000 + n`; otherwise there is one."""
    examples = mask_folders.read(place, findings, r"SegmentationClass|panoptic_|_(label(Train)?Ids|color)\.", is_split)
    found = legend.find([Path(examples[0].extra["root"])]) if examples and not names else None
    names = names or (found.names if found else None)
    return list(parallel.in_order(lambda example: _with_objects(example, names), examples))


def _with_objects(example: Example, names: list[str] | None) -> Example:
    path = Path(example.files["mask"])
    beside = path.parent.with_name("SegmentationClass") / path.name
    is_voc = path.parent.name == "SegmentationObject" and beside.is_file()
    try:
        mask, classes = mask_files.read(path), mask_files.read(beside) if is_voc else None
    except images.UnreadableImage as error:
        raise InputError(
            f"{path} is unreadable: {error}.", "Export the mask again, or remove it and its image."
        ) from None
    codes = [int(code) for code in mask_files.distinct(mask.values) if code]
    if mask.is_lossy or len(codes) > MAX_OBJECTS:
        raise InputError(f"{path} is blurred, so its values are not object ids.", "Export masks as PNG, never as JPEG.")
    objects = []
    for code in codes:
        covered, label = mask.values == code, (names or ["object"])[-1]
        if classes:
            value = int(np.median(classes.values[covered]))
            if (index := voc.INDEX_BY_COLOUR.get(value, value) if classes.is_colour else value) == 255:
                continue  # VOC's outline
            label = _name(index, names or voc.CLASSES)
        elif codes[-1] >= 1000 and len(codes) < codes[-1] / 2 and not mask.is_colour:
            if code < 1000:
                continue  # Cityscapes' road, sky and so on
            label = _name(code // 1000, names or [])
        objects.append({"id": code, "label": label, "segmentation": outlines.encoded(covered)})
    example.files |= {"classes": str(beside)} if is_voc else {}
    example.target, example.extra = {"size": list(mask.values.shape[::-1]), "objects": objects}, {"source": str(path)}
    return example


def _name(index: int, names: list[str]) -> str:
    return names[index] if index < len(names) else str(index)
