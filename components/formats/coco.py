"""COCO JSON, wherever the tool that wrote it put the images."""

import json
import re
from pathlib import Path
from typing import Any

from striate.components.dataset import Example, Finding
from striate.components.files import read_text
from striate.components.formats.image_finder import ImageFinder
from striate.components.splits import split_in
from striate.configs.errors import InputError

OTHER_KINDS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|labels)_.*")
SHAPE = 'COCO JSON has the lists "images" (id, file_name), "categories" (id, name) and "annotations".'


def read(place: Path, files: list[str], images: Path | None, findings: list[Finding]) -> list[Example]:
    """Reads a file, or every COCO file of a folder. Empty if a folder has none."""
    if place.is_file():
        paths, root = [place], place.parent.parent if place.parent.name.lower() == "annotations" else place.parent
    else:
        paths, root = [Path(path) for path in files if path.lower().endswith(".json")], place
        paths = [path for path in paths if not OTHER_KINDS.fullmatch(path.stem)] or paths
    finder, by_file = ImageFinder(images or root), {}
    for path in paths:
        text = read_text(path)
        if place.is_file() or ('"images"' in text and '"annotations"' in text):
            split = None if place.is_file() else split_in([*path.relative_to(root).parts[:-1], path.stem])
            by_file[path] = _examples(path, text, finder, split, findings)
    # A file of everything often lies beside the files of its splits.
    listed: dict[str, Path] = {}
    examples = []
    for path, found in sorted(by_file.items(), key=lambda item: not any(example.split for example in item[1])):
        for example in found:
            first = listed.setdefault(example.path, path)
            if first != path and not by_file[first][0].split:
                raise InputError(
                    f"{first} and {path} both label {example.path}.", "Name the right file with data.path."
                )
            if first == path or example.split:
                examples.append(example)
    return examples


def image_ids(path: Path) -> dict[str, Any]:
    """Ids by file name, without its folders."""
    try:
        return {
            re.split(r"[\\/]", image["file_name"])[-1]: image["id"] for image in json.loads(read_text(path))["images"]
        }
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not COCO JSON.", SHAPE) from None


def _examples(path: Path, text: str, finder: ImageFinder, split: str | None, findings: list[Finding]) -> list[Example]:
    try:
        document = json.loads(text)
        ids = {_key(category["id"]): category["id"] for category in document["categories"]}
        names = {
            _key(category["id"]): str("" if category["name"] is None else category["name"]).strip()
            for category in document["categories"]
        }
        examples, found_any = {}, False
        for image in document["images"]:
            if _key(image["id"]) in examples:
                raise InputError(f"{path} has two images with the id {image['id']}.", "Give each image its own id.")
            found = finder.find(image["file_name"], path, split)
            found_any = found_any or bool(found)
            target = {"size": [int(float(image.get(side) or 0)) for side in ("width", "height")], "objects": []}
            extra = {"source": str(path), "image_id": image["id"], "category_ids": {}}
            examples[_key(image["id"])] = Example(
                {"image": found or str(finder.root / image["file_name"])}, target, split, extra=extra
            )
        annotations = list(document["annotations"])
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.", "Correct it there, or export it again.") from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not COCO JSON ({type(error).__name__}: {error}).", SHAPE) from None
    if examples and not found_any:
        raise InputError(f"None of the images of {path} is below {finder.root}.", "Name their folder with data.images.")
    for number, annotation in enumerate(annotations):
        name = annotation.get("id", f"number {number + 1}") if isinstance(annotation, dict) else f"number {number + 1}"
        try:
            example, category = examples.get(_key(annotation["image_id"])), _key(annotation["category_id"])
            shape = _shape(annotation)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{path}: annotation {name} is not an object's outline ({type(error).__name__}: {error}).",
                "Each needs an image_id, a category_id, and a bbox or a segmentation. "
                "Captions, image labels and panoptic files are not supported.",
            ) from None
        if category not in names:
            raise InputError(
                f"{path}: annotation {name} has the category id {category}, which is not among the categories.",
                "Add that category, or correct the annotation.",
            )
        if example is None:
            message = f"{path}: left out annotation {name}, as no image has the id {annotation['image_id']}."
            findings.append(Finding("no_image", message, [str(path)]))
            continue
        example.target["objects"].append({"id": name, "label": names[category], **shape})
        example.extra["category_ids"][names[category]] = ids[category]
    return list(examples.values())


def _shape(annotation: dict[str, Any]) -> dict[str, Any]:
    shape = {"segmentation": annotation.get("segmentation") or None, "crowd": annotation.get("iscrowd") in (1, "1")}
    if annotation.get("bbox") or not shape["segmentation"]:
        x, y, width, height = map(float, annotation["bbox"])
        shape["box"] = [x, y, x + width, y + height]
    return shape | ({"area": float(annotation["area"])} if annotation.get("area") else {})


def _key(identifier: Any) -> str:
    """Tools write 3, 3.0 and "3" for the same id."""
    return str(identifier).removesuffix(".0")
