"""COCO JSON, wherever the tool that wrote it put the images."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from striate.components.core.files import some
from striate.components.data.dataset import Example
from striate.components.data.formats.image_finder import ImageFinder
from striate.components.data.formats.objects import annotation_files, box_formats, shapes
from striate.components.data.formats.place import OTHER_COCO_KINDS, Place
from striate.components.data.splits import split_named
from striate.configs.errors import InputError

SHAPE = 'COCO JSON has the lists "images" (id, file_name), "categories" (id, name) and "annotations".'


def read(place: Place) -> list[Example]:
    documents = {path: document for path, document in place.documents.items() if _is_coco(document, place)}
    paths = [path for path in documents if not OTHER_COCO_KINDS.fullmatch(path.stem)] or list(documents)
    finder = ImageFinder(place)
    examples = annotation_files.merge_files(
        {path: _examples(path, documents[path], place, finder) for path in paths}, place.log
    )
    _settle_crowds(examples, place)
    return examples


def _is_coco(document: Any, place: Place) -> bool:
    if not isinstance(document, dict):
        return False
    return {"images", "annotations"} <= document.keys() or (place.is_file and "shapes" not in document)


def _examples(path: Path, document: dict[str, Any], place: Place, finder: ImageFinder) -> list[Example]:
    split = place.split_of_annotations(path)
    examples: dict[str, Example] = {}
    written = []
    try:
        categories = _categories(path, document["categories"])
        for image in document["images"]:
            if _key(image["id"]) in examples:
                raise InputError(f"{path} has two images with the id {image['id']}.", "Give each image its own id.")
            written.append(str.strip(image.get("file_name") or image["coco_url"]))  # LVIS has only the second
            target = {"size": [int(float(image.get(side) or 0)) for side in ("width", "height")], "objects": []}
            extra = {"source": str(path), "image_id": image["id"], "category_ids": {}}
            examples[_key(image["id"])] = Example({}, target, split, extra=extra)
        annotations = list(document["annotations"])
    except shapes.MALFORMED as error:
        raise InputError(f"{path} is not COCO JSON ({type(error).__name__}: {error}).", SHAPE) from None
    hints = [place.split or split or split_named(path.stem)] * len(written)
    for example, image in zip(examples.values(), finder.find(written, path, hints), strict=True):
        example.files["image"] = image
    objects = []
    for number, annotation in enumerate(annotations):
        name = annotation.get("id", f"number {number + 1}") if isinstance(annotation, dict) else f"number {number + 1}"
        try:
            owner = examples.get(_key(annotation["image_id"]))
            category = _key(annotation["category_id"])
            obj = _object(annotation)
        except shapes.MALFORMED as error:
            raise InputError(
                f"{path}: annotation {name} is not an object's outline ({type(error).__name__}: {error}).",
                "Each needs an image_id, a category_id, and a bbox or a segmentation. "
                "Captions, image labels and panoptic files are not supported.",
            ) from None
        if category not in categories:
            raise InputError(
                f"{path}: annotation {name} has the category id {category}, which is not among the categories.",
                "Add that category, or correct the annotation.",
            )
        if owner is None:
            message = f"{path}: left out annotation {name}, as no image has the id {annotation['image_id']}."
            place.log.report("no_image", message, [path])
            continue
        label, category_id = categories[category]
        owner.extra["category_ids"][label] = category_id
        objects.append(obj | {"id": name, "label": label})
        owner.target["objects"].append(objects[-1])
    box_formats.settle(list(examples.values()), place, "xywh", path)
    for obj in objects:
        if (degrees := obj.pop("rotation")) and "box" in obj and not obj["segmentation"]:
            obj |= shapes.box(obj["box"], degrees)
            obj.pop("area", None)
    return list(examples.values())


def _categories(path: Path, listed: list[dict[str, Any]]) -> dict[str, tuple[str, Any]]:
    """Each category's name and id, indexed by `_key` of the id."""
    categories: dict[str, tuple[str, Any]] = {}
    for category in listed:
        name = str("" if category["name"] is None else category["name"]).strip()
        if (first := categories.setdefault(_key(category["id"]), (name, category["id"]))[0]) != name:
            raise InputError(f"{path} gives the id {category['id']} to {first} and {name}.", "Give each its own id.")
    return categories


def _object(annotation: dict[str, Any]) -> dict[str, Any]:
    """`attributes` are CVAT's."""
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    obj = {
        "segmentation": annotation.get("segmentation") or None,
        "crowd": shapes.is_crowd(attributes) or shapes.is_true(annotation.get("ignore")),
        "iscrowd": shapes.is_true(annotation.get("iscrowd")),
        "is_from_cvat": "occluded" in attributes,
        "rotation": float(attributes.get("rotation") or 0),
    }
    if annotation.get("bbox") or not obj["segmentation"]:
        x, y, width, height = map(float, annotation["bbox"])
        obj["numbers"] = [x, y, width, height]
    return obj | ({"area": float(annotation["area"])} if annotation.get("area") else {})


def _settle_crowds(examples: list[Example], place: Place) -> None:
    """In COCO, iscrowd marks a region to ignore. CVAT also sets it on every mask that was painted with a brush."""
    objects = [obj for example in examples for obj in example.target["objects"]]
    rle_objects = [obj for obj in objects if isinstance(obj["segmentation"], dict)]
    is_brush_work = bool(rle_objects) and all(obj["iscrowd"] and obj["is_from_cvat"] for obj in rle_objects)
    if is_brush_work and not place.data.crowds:
        place.log.choose(
            f"The {len(rle_objects)} masks with iscrowd=1 are single objects, as CVAT marks all brush work so. "
            "If they are crowds, add data.crowds=ignore."
        )
    is_single_by_class = defaultdict(list)
    for obj in objects:
        is_object = place.data.crowds == "objects" or (
            is_brush_work and not place.data.crowds and isinstance(obj["segmentation"], dict)
        )
        obj["crowd"] |= obj.pop("iscrowd") and not is_object
        del obj["is_from_cvat"]
        is_single_by_class[obj["label"]].append(not obj["crowd"])
    if not place.data.crowds and (names := [name for name, flags in is_single_by_class.items() if not any(flags)]):
        message = f"Every annotation of {some(names)} is a crowd, so none can be learnt as an object."
        place.log.report("all_crowd", f"{message} If they are single objects, add data.crowds=objects.")


def _key(identifier: Any) -> str:
    """Tools write 3, 3.0 and "3" for the same id."""
    return str(identifier).removesuffix(".0")
