"""CVAT's own XML, as "CVAT for images 1.1" exports it."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from striate.components.core.files import some
from striate.components.data.dataset import Example
from striate.components.data.formats import layouts
from striate.components.data.formats.image_finder import ImageFinder
from striate.components.data.formats.layouts import WrongTask
from striate.components.data.formats.objects import annotation_files, shapes
from striate.components.data.formats.place import Place
from striate.components.data.images import Size
from striate.components.data.splits import split_named
from striate.configs.errors import InputError


def read_objects(place: Place) -> list[Example]:
    unused: Counter[str] = Counter()
    attributes: set[str] = set()

    def target(image: Element, _: str) -> dict[str, Any]:
        size = (int(image.get("width") or 0), int(image.get("height") or 0))
        objects = []
        groups = []
        for number, node in enumerate(image, 1):
            if node.tag == "tag" or shapes.is_true(node.get("outside")):
                continue
            if not (shape := _shape(node, size)):
                unused[node.tag] += 1
                continue
            values = {one.get("name", ""): one.text for one in node.findall("attribute")}
            attributes.update(values)
            obj = {"id": f"{number} of {image.get('name')}", "label": node.get("label", "").strip()}
            objects.append(obj | shape | {"crowd": shapes.is_crowd(values), "layer": int(node.get("z_order") or 0)})
            groups.append(None if node.get("group_id", "0") == "0" else node.get("group_id"))
        return {"size": list(size), "objects": shapes.merge_groups(objects, groups, size)}

    examples = _read(place, target)
    shapes.report_unused(unused, place.path, place.log)
    if others := sorted(attributes - set(shapes.CROWD_ATTRIBUTES)):
        place.log.choose(f"Classes are CVAT's labels; the attributes {some(others, 10)} do not change them.")
    return examples


def read_classes(place: Place) -> list[Example]:
    return _read(place, lambda image, origin: layouts.single_label(_tags(image), origin))


def read_tags(place: Place) -> list[Example]:
    return _read(place, lambda image, _: _tags(image))


def _tags(image: Element) -> list[str]:
    return sorted(tag.get("label", "").strip() for tag in image.findall("tag"))


def _read(place: Place, target_of: Callable[[Element, str], Any]) -> list[Example]:
    finder = ImageFinder(place)
    by_file = {}
    for path in place.with_suffix(".xml"):
        if (tree := _parsed(path, place)) is None:
            continue
        own_split = place.split_of_annotations(path) or split_named(tree.findtext("meta/*/subset") or "")
        examples = []
        names = []
        for image in tree.findall("image"):
            try:
                target = target_of(image, f"{path}: {image.attrib['name']}")
            except shapes.MALFORMED as error:
                raise InputError(
                    f"{path}: the image {image.get('name')} has a malformed shape ({type(error).__name__}: {error}).",
                    "Export it again from CVAT.",
                ) from None
            if target is not None:
                subset = image.get("subset", "")
                examples.append(Example({}, target, split_named(subset) or own_split, extra={"source": str(path)}))
                names.append(f"{subset}/{image.get('name')}".lstrip("/") if subset else image.attrib["name"])
        if not any(example.target for example in examples):
            continue
        splits = [example.split for example in examples]
        for example, image_path in zip(examples, finder.find(names, path, splits), strict=True):
            example.files["image"] = image_path
        by_file[path] = examples
    return annotation_files.merge_files(by_file, place.log)


def _parsed(path: Path, place: Place) -> Element | None:
    content = place.log.content(path).strip()
    if b"<annotations" not in content[:1000].replace(b"\0", b""):
        return None
    try:
        tree = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}.", "Export it again from CVAT.") from None
    if tree.find("track") is not None:
        raise WrongTask(f"{path} is CVAT for video, which has tracks.", "Export it as `CVAT for images`.")
    return tree


def _shape(node: Element, size: Size) -> shapes.Shape | None:
    def numbers(*names: str) -> list[float]:
        return [float(node.attrib[name]) for name in names]

    degrees = float(node.get("rotation") or 0)
    if node.tag == "box":
        return shapes.box(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if node.tag == "ellipse":
        return shapes.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    if node.tag == "polygon":
        return shapes.polygon([point.split(",") for point in node.attrib["points"].split(";")])
    if node.tag != "mask":
        return None
    # Runs of 0 and 1 in turn, row by row, within the mask's own box.
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    runs = [int(run) for run in node.attrib["rle"].split(",")]
    shapes.require_sane((width, height))
    if sum(runs) != width * height or min(runs) < 0:
        raise ValueError("a mask's runs do not fill its box")
    mask = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return shapes.patch(mask, left, top, size)
