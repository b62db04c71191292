"""YOLO: a text file for each image, with a class number and a normalised box or polygon on each line."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from striate.components.core.files import is_image
from striate.components.data.dataset import Example
from striate.components.data.formats import pairing
from striate.components.data.formats.masks import label_map
from striate.components.data.formats.objects import yolo_config
from striate.components.data.formats.objects.yolo_config import YoloConfig
from striate.components.data.formats.place import Place
from striate.components.data.splits import split_named
from striate.configs.errors import InputError

NOT_LABELS = (f"{os.sep}ImageSets{os.sep}", f"{os.sep}labelTxt{os.sep}")
MIN_KEYPOINTS = 2

Names = dict[int, str] | None
Splits = dict[str, str | None]  # by image


def read(place: Place) -> list[Example]:
    configs = yolo_config.configs_in(place)
    if not configs and place.is_file:
        return []
    if not configs and place.split:  # for a split given by its own path, look for data.yaml above it
        above = (folder / name for folder in place.root.parents[:2] for name in ("data.yaml", "data.yml"))
        if path := next(filter(place.log.is_file, above), None):
            return _undeclared(place, place.root, YoloConfig.read(path, place))
    examples = []
    for config in configs:
        is_declared = config.entries("train") and (place.is_file or not place.split)
        examples += _declared(place, config) if is_declared else _undeclared(place, config.path.parent, config)
    return examples if configs else _undeclared(place, place.root, None)


def _declared(place: Place, config: YoloConfig) -> list[Example]:
    """Only what data.yaml lists. An image without a label file has no objects."""
    listed, root = yolo_config.declared_images(config, place)
    if place.split and place.split in listed.values():
        listed = {image: split for image, split in listed.items() if split == place.split}
    folders = {Path(image).parent for image in listed}
    near = {folder for images in folders for folder in (images, _labels_folder(images))}
    outermost = [folder for folder in sorted(near) if not any(above in near for above in folder.parents)]
    texts = _texts([path for folder in outermost for path in place.log.walk(folder)])
    if not (pairs := pairing.pair(list(listed), texts, place)):
        pairs = pairing.pair(list(listed), texts := _texts(place.below(root)), place)
    if not pairs:
        return []
    place.log.choose(f"Only what {config.path} lists is read, from {root}.")
    labelled = {listed[image] for image in pairs}
    hidden = [image for image, split in listed.items() if split not in labelled]
    place.log.leave_out("unlabelled", "images of splits that have no labels", hidden)
    splits: Splits = {image: split for image, split in listed.items() if split in labelled}
    _report_spare(texts, pairs, place)
    return _examples(splits, pairs, _names_by_folder(place, root, config), config, place)


def _labels_folder(images: Path) -> Path:
    """As Ultralytics finds it: the last `images` in the path becomes `labels`."""
    head, separator, tail = f"{images}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
    return Path(head + os.sep, "labels", tail) if separator else images


def _undeclared(place: Place, root: Path, config: YoloConfig | None) -> list[Example]:
    """Reads every folder that has labels. Splits come from lists such as Darknet's train.txt, or from folder names."""
    files = place.below(root)
    beside = pairing.counterparts(root, place.log) if place.split and not _texts(files) else []
    texts = _texts([*files, *(path for folder in beside for path in place.below(folder))])
    images, pairs = pairing.pair_photos(files, texts, root, place) if texts else ([], {})
    if not pairs:
        return []
    listed: dict[str, str] = {}
    for split in ("train", "val", "test"):
        for path in map(Path, sorted(set(texts) - set(pairs.values()))):
            if split_named(path.stem) == split and is_image(place.log.text(path).strip()):
                place.log.choose(f"The {split} split is as {path} lists it.")
                listed |= dict.fromkeys(yolo_config.listed_images(path, split, root, place), split)
    splits: Splits = dict(listed)
    if "train" in listed.values():
        place.log.leave_out("unlisted", "images that no list names", [path for path in images if path not in listed])
    else:
        others = pairing.in_labelled_folders([path for path in images if path not in listed], pairs, place.log)
        splits |= {image: place.split_of(image) for image in others}
    _report_spare(texts, pairs, place)
    top = root.parents[:2][-1] if place.split and root.parents else root
    return _examples(splits, pairs, _names_by_folder(place, top, config), config, place)


def _texts(files: list[str]) -> list[str]:
    return [
        path
        for path in files
        if path.lower().endswith(".txt")
        and not any(part in path for part in NOT_LABELS)
        and path.rpartition(os.sep)[2] not in label_map.FILE_NAMES
    ]


def _report_spare(texts: list[str], pairs: dict[str, str], place: Place) -> None:
    """Reports label files without an image. One whose image exists but is not listed is not reported."""
    unpaired = set(texts) - set(pairs.values())
    if unpaired:
        folders = {Path(image).parent for image in pairs}
        others = [str(path) for folder in folders for path in folder.glob("*") if str(path) not in pairs]
        unpaired -= set(pairing.pair(list(filter(is_image, others)), sorted(unpaired), place).values())
    pairing.report_spare([text for text in texts if text in unpaired], pairs, place.log)


def _names_by_folder(place: Place, top: Path, config: YoloConfig | None) -> Callable[[Path], Names]:
    """Without data.classes or a data.yaml, each folder of labels has the names of the nearest label file."""
    if place.data.classes:
        return lambda _: dict(enumerate(place.data.classes or []))
    if config and (names := config.names):
        place.log.choose(f"Class names are from {config.path}.")
        return lambda _: names

    @functools.cache
    def nearest(folder: Path) -> Names:
        listed = label_map.nearest(folder, top, place.log)
        return dict(enumerate(listed.names)) if listed else None

    return nearest


def _examples(
    splits: Splits, pairs: dict[str, str], names_in: Callable[[Path], Names], config: YoloConfig | None, place: Place
) -> list[Example]:
    keypoints = config.keypoint_values if config else None
    examples = []
    if keypoints is not None and config:
        place.log.choose(f"{config.path} has kpt_shape, so boxes are read and keypoints are not.")
    for image, split in splits.items():
        labels = None if place.is_excluded(image) else pairs.get(image)
        objects = _objects(Path(labels), names_in(Path(labels).parent), keypoints, place) if labels else []
        extra = {"source": labels or image, "category_ids": {obj["label"]: obj.pop("number") for obj in objects}}
        files = {"image": image} | ({"labels": labels} if labels else {})
        examples.append(Example(files, {"size": "fractions", "objects": objects}, split, extra=extra))
    if empty := sum("labels" not in example.files for example in examples):
        place.log.choose(f"{empty} images have no label file, and so no objects.")
    _refuse_keypoints(examples)
    return examples


def _refuse_keypoints(examples: list[Example]) -> None:
    """A box with keypoints can look like a polygon, but is recognised by its visibility flags."""
    rows = [
        (obj["segmentation"][0], example)
        for example in examples
        for obj in example.target["objects"]
        if "segmentation" in obj
    ]
    count = (len(rows[0][0]) - 4) / 3 if rows else 0
    if count >= MIN_KEYPOINTS and all(len(row) == 4 + 3 * count and {*row[6::3]} <= {0, 1, 2} for row, _ in rows):
        raise InputError(
            f"{rows[0][1].extra['source']} and the other label files hold boxes with keypoints.",
            f"To read the boxes, add kpt_shape: [{count:.0f}, 3] to a data.yaml.",
        )


def _objects(path: Path, names: Names, keypoints: int | None, place: Place) -> list[dict[str, Any]]:
    objects = []
    seen = set()
    for line, text in enumerate(place.log.text(path).splitlines(), 1):
        if not text.strip():
            continue
        number, values = _numbers(text, keypoints, f"{path}, line {line}")
        if (number, *values) in seen:  # as Ultralytics reads it
            continue
        seen.add((number, *values))
        if names is not None and not names.get(number):
            raise InputError(f"{path}, line {line} has the class {number}, which has no name.", "Add it to the names.")
        obj: dict[str, Any] = {"id": line, "number": number, "label": names[number] if names else str(number)}
        if len(values) == 4:
            x, y, width, height = values
            objects.append(obj | {"box": [x - width / 2, y - height / 2, x + width / 2, y + height / 2]})
        else:
            objects.append(obj | {"segmentation": [values]})
    return objects


def _numbers(text: str, keypoints: int | None, origin: str) -> tuple[int, list[float]]:
    """A line's class, and its box or polygon."""
    try:
        number, *values = map(float, text.split())
    except ValueError:
        number = 0
        values = []
    if keypoints is not None:
        if len(values) not in (4, 4 + keypoints):
            raise InputError(
                f"{origin} has {len(values)} numbers after its class, but kpt_shape asks for {4 + keypoints}.",
                "Correct the line, or kpt_shape.",
            )
        values = values[:4]
    is_shape = len(values) == 4 or (len(values) >= 6 and len(values) % 2 == 0)
    is_class = float(number).is_integer() and number >= 0
    if not (is_shape and is_class and all(math.isfinite(value) and abs(value) <= 2 for value in values)):
        raise InputError(
            f"{origin} is not a YOLO label: {text[:60]!r}.",
            "Write a class number, then x, y, width and height or a polygon's points, as fractions of the image. "
            "If keypoints follow the box, give kpt_shape in a data.yaml.",
        )
    return int(number), values
