"""Pascal VOC: its split lists, its XML boxes and its palette."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from striate.components.core.files import is_image
from striate.components.data.dataset import Example
from striate.components.data.formats import pairing
from striate.components.data.formats.layouts import WrongTask
from striate.components.data.formats.objects import box_formats, shapes
from striate.components.data.formats.place import Place
from striate.components.data.splits import split_named
from striate.configs.errors import InputError

SPLIT_LIST = re.compile(r"[a-z]+\.txt", re.IGNORECASE)  # not a class's own, such as cat_train.txt
CLASSES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
]


def colour(index: int) -> list[int]:
    """VOC's palette spreads an index's bits over red, green and blue, from the top bit down."""
    return [sum(((index >> (3 * bit + channel)) & 1) << (7 - bit) for bit in range(3)) for channel in range(3)]


INDEX_BY_COLOUR = {int.from_bytes(colour(index)): index for index in range(256)}


def splits_of(images: list[str], place: Place, kind: str) -> dict[str, str | None]:
    """Each image's split, from ImageSets/<kind>/train.txt and its siblings, or else from its folders.

    Where the training images are listed, an image that no list names is left out.
    """
    lists: dict[Path, dict[str, str | None]] = defaultdict(dict)  # by stem, for the folder that holds ImageSets
    complete = set()
    paths = [path for path in place.with_suffix(".txt") if path.parts[-3:-1] == ("ImageSets", kind)]
    for path in sorted(paths, key=lambda path: (None, "train", "val", "test").index(split_named(path.stem))):
        if SPLIT_LIST.fullmatch(path.name) and ((split := split_named(path.stem)) or path.stem == "trainval"):
            names = (re.sub(r"\s+-?[01]$", "", line.strip()) for line in place.log.text(path).splitlines())
            lists[path.parents[2]] |= {_stem(name): split for name in names if name}
            complete |= {path.parents[2]} if split in (None, "train") else set()
            place.log.choose(f"Splits are as {path.parent} lists them.")
    splits = {}
    unlisted = []
    for image in images:
        root = next((folder for folder in Path(image).parents if folder in lists), None) if lists else None
        if root in complete and _stem(image) not in lists[root]:
            unlisted.append(image)
        else:
            splits[image] = (lists[root].get(_stem(image)) if root else None) or place.split_of(image)
    if unlisted and not splits:
        raise InputError(f"The lists in {paths[0].parent} name none of the images.", "Write one image's stem a line.")
    place.log.leave_out("unlisted", "images that no list in ImageSets names", unlisted)
    return splits


def _stem(path: str) -> str:
    name = re.split(r"[\\/]", path)[-1]
    return (name.rpartition(".")[0] if is_image(name) else name).casefold()


def read_boxes(place: Place) -> list[Example]:
    labels = [path for path in place.files if path.lower().endswith(".xml") and not path.endswith(".aux.xml")]
    if not labels or place.is_file:
        return []
    _, pairs = pairing.pair_photos(place.files, labels, place.root, place)
    targets = {image: target for image, path in pairs.items() if (target := _target(Path(path), place))}
    if not targets:
        return []
    pairing.report_spare(labels, pairs, place.log)
    examples = [
        Example({"image": image, "labels": pairs[image]}, targets[image], split, extra={"source": pairs[image]})
        for image, split in splits_of(list(targets), place, "Main").items()
    ]
    box_formats.settle(examples, place, "xyxy", Path(next(iter(pairs.values()))).parent)
    for obj in (obj for example in examples for obj in example.target["objects"]):
        left, top, right, bottom = obj["box"]
        if (place.data.box_format or "xyxy") == "xyxy":  # VOC counts pixels from 1, inclusive
            left = max(left - 1, 0)
            top = max(top - 1, 0)
        obj |= shapes.box([left, top, right, bottom], obj.pop("rotation"))
    return examples


def _target(path: Path, place: Place) -> dict[str, Any] | None:
    """None for some other XML file."""
    try:
        tree = ElementTree.fromstring(place.log.content(path).strip())
        if tree.tag.lower() != "annotation":
            return None
        if tree.find("object/polygon/pt") is not None:
            raise WrongTask(
                f"{path} is LabelMe XML, which is not supported.", "Export the labels as COCO or LabelMe JSON."
            )
        return {
            "size": [round(float(tree.findtext(f"size/{side}") or 0)) for side in ("width", "height")],
            "objects": [{"id": number, **_object(node)} for number, node in enumerate(tree.findall("object"), 1)],
        }
    except (ElementTree.ParseError, ValueError, OverflowError, LookupError) as error:
        raise InputError(
            f"{path} is not valid VOC XML: {error}.", "Each object needs a name and a bndbox of four numbers."
        ) from None


def _object(node: ElementTree.Element) -> dict[str, Any]:
    """A `difficult` object is ignored in scoring. The attributes are from CVAT, and the polygon from Roboflow."""
    attributes = {one.findtext("name", ""): one.findtext("value") for one in node.findall("attributes/attribute")}
    points = [float(one.text or "") for one in node.findall("polygon/*") if re.fullmatch(r"[xy]\d+", one.tag)]
    return {
        "label": node.findtext("name", "").strip(),
        "numbers": [float(node.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")],
        "segmentation": [points] if points else None,
        "crowd": shapes.is_true(node.findtext("difficult")) or shapes.is_crowd(attributes),
        "rotation": float(attributes.get("rotation") or 0),
    }
