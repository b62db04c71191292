"""Pascal VOC: its split lists, its XML boxes and its palette."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from striate.components.dataset import Example, Finding
from striate.components.files import is_image, read_text
from striate.components.formats import pairing
from striate.components.splits import split_in
from striate.configs.errors import InputError

CLASSES = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
]


def colour(index: int) -> list[int]:
    """VOC's palette deals an index's bits out to red, green and blue, from the top bit down."""
    return [sum(((index >> (3 * bit + channel)) & 1) << (7 - bit) for bit in range(3)) for channel in range(3)]


INDEX_BY_COLOUR = {int.from_bytes(colour(index)): index for index in range(256)}


def listed_splits(files: list[str], kind: str) -> dict[str, str]:
    """Splits by image stem, from ImageSets/<kind>/train.txt and its siblings."""
    splits: dict[str, str] = {}
    for split in ("train", "val", "test"):
        for path in files:
            if Path(path).parts[-3:] == ("ImageSets", kind, f"{split}.txt"):
                splits |= {line.strip(): split for line in read_text(Path(path)).splitlines()}
    return splits


def split_of(image: str, root: Path, listed: dict[str, str]) -> str | None:
    return listed.get(Path(image).stem) or split_in(Path(image).relative_to(root).parts[:-1])


def photos_among(files: Iterable[str], root: Path) -> list[str]:
    pictures = list(filter(is_image, files))
    masks = set(pairing.masks_among(pictures, root))
    return [path for path in pictures if path not in masks]


def read_boxes(root: Path, files: list[str], findings: list[Finding]) -> list[Example]:
    images = photos_among(files, root)
    labels = [path for path in files if path.lower().endswith(".xml")]
    pairs = pairing.pair(images, labels, root)
    pairing.report_spare(labels, pairs, findings)
    listed = listed_splits(files, "Main")
    return [
        Example(
            {"image": image, "labels": path}, _target(Path(path)), split_of(image, root, listed), extra={"source": path}
        )
        for image, path in pairs.items()
    ]


def _target(path: Path) -> dict[str, Any]:
    try:
        tree = ElementTree.parse(path).getroot()
        objects = []
        for number, node in enumerate(tree.findall("object"), 1):
            if node.find("polygon/pt") is not None:
                raise InputError(f"{path} is LabelMe XML, which is not supported.", "Export the labels as COCO JSON.")
            left, top, right, bottom = (
                float(node.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")
            )
            objects.append(
                {
                    "id": number,
                    "label": node.findtext("name", "").strip(),
                    "box": [max(left - 1, 0), max(top - 1, 0), right, bottom],  # VOC counts pixels from 1, inclusive
                    "crowd": node.findtext("difficult", "").strip() == "1",  # VOC neither rewards nor punishes these
                }
            )
        return {
            "size": [round(float(tree.findtext(f"size/{side}") or 0)) for side in ("width", "height")],
            "objects": objects,
        }
    except (ElementTree.ParseError, ValueError, OverflowError, LookupError) as error:
        raise InputError(
            f"{path} is not valid VOC XML: {error}.", "Each object needs a name and a bndbox of four numbers."
        ) from None
