"""Converts objects from any format to the upright image's pixel coordinates, and repairs unambiguous errors.

A checked target is {"size": [width, height], "objects": [...]}. An object has a `label`, a `box` (x1, y1, x2, y2),
`crowd`, `area`, and a `segmentation` that may be None. One with a higher `layer` was drawn on top.
Valid annotations pass through unchanged.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from striate.components.core import parallel
from striate.components.core.files import some
from striate.components.data import images, segmentation
from striate.components.data.dataset import Example, Finding
from striate.components.data.formats import tables
from striate.components.data.formats.objects import shapes
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.renaming import Renaming
from striate.configs.errors import InputError

SLACK = 2  # pixels by which a box may exceed the image without a warning


def check_all(examples: list[Example], renaming: Renaming, log: ReadLog) -> None:
    """An object whose class is to be ignored gets the label None."""
    findings = log.findings
    renaming.require_known(obj["label"] for example in examples for obj in example.target["objects"])
    for example in examples:
        for obj in example.target["objects"]:
            obj["label"] = obj["label"] and renaming(obj["label"])
    headers = list(parallel.parallel_map(lambda example: images.header(example.path), examples))
    unsure = []
    for example, header in zip(examples, headers, strict=True):
        if header is None:  # unreadable; preprocessing skips it
            example.target = {"size": [0, 0], "objects": []}
            continue
        checker = Checker(example, *header, findings)
        if checker.orientation != 1 and not checker.is_turned and checker.size == images.oriented_size(*header):
            unsure.append(example.path)
        checked = [checker.checked(obj) for obj in example.target["objects"]]
        example.target = {"size": list(checker.size), "objects": [obj for obj in checked if obj]}
    if unsure:
        message = (
            f"EXIF turns {some(unsure)} without changing the size. The labels are read as drawn on the upright image."
        )
        findings.append(Finding("orientation", message, unsure))


class Checker:
    def __init__(self, example: Example, size: images.Size, orientation: int, findings: list[Finding]) -> None:
        self.example = example
        self.size = size
        self.orientation = orientation
        self.findings = findings
        stated = example.target["size"]
        self.is_turned = False
        self.stated: images.Size = (1, 1) if stated == "fractions" else tuple(stated) if min(stated) > 0 else size
        if stated == "fractions" or self.stated == size:
            return
        self.is_turned = not _has_shape(self.stated, size)
        described = f"is labelled as {self.stated[0]} x {self.stated[1]} but is {size[0]} x {size[1]}"
        ids = some(obj["id"] for obj in example.target["objects"])
        if self.is_turned and not _has_shape(images.oriented_size(self.stated, orientation), size):
            if ids:
                raise InputError(
                    f"{example.extra['source']}: {example.path} {described}, so annotations {ids} cannot be placed.",
                    "Correct the width and height, or restore the image that was labelled.",
                )
        elif ids:
            self._note(
                f"{example.path} {described}; {'turned' if self.is_turned else 'scaled'} annotations {ids} to fit"
            )

    def checked(self, obj: dict[str, Any]) -> dict[str, Any] | None:
        name = f"annotation {obj['id']}"
        box = obj.get("box")
        is_crowd = obj.get("crowd", False)
        try:
            shape = self._check_segmentation(obj.get("segmentation"), name)
            if (
                obj["label"] == ""
                or tables.is_error(obj["label"] or "")
                or (box and not all(abs(value) < 1e7 for value in box))
            ):
                raise ValueError("its label is empty or its box is not finite")
        except shapes.MALFORMED as error:
            raise InputError(
                f"{self.example.extra['source']}: {name} is malformed ({error}).",
                "Correct that annotation, or exclude its image in data.corrections.",
            ) from None
        if box:
            if box[2] < box[0] or box[3] < box[1]:
                self._note(f"the corners of {name} are the wrong way round; swapped them")
            corners = np.reshape(self._moved(box), (2, 2))
            box = [*corners.min(0).tolist(), *corners.max(0).tolist()]
        if shape and not (box and self._is_visible(box)):
            if box:
                self._note(f"the box of {name} is empty or outside the image; took the outline's")
            box = segmentation.bounding_box(shape, self.size)
        if not box or not self._is_visible(box):
            self._note(f"left out {name}, which is empty or outside the image")
            return None
        if min(box[:2]) < -SLACK or box[2] > self.size[0] + SLACK or box[3] > self.size[1] + SLACK:
            self._note(f"the box of {name} passes the image's edge; clipped it")
            box = clip_box(box, self.size)
        if obj.get("segmentation") and not shape:
            self._note(f"{name} has no outline left, so its box counts as neither object nor background")
            is_crowd = True
        area = obj.get("area") if self.stated == self.size else None
        if not (area and math.isfinite(area)):
            area = segmentation.area(shape, self.size) if shape else (box[2] - box[0]) * (box[3] - box[1])
        checked = {"label": obj["label"], "box": box, "crowd": is_crowd, "area": area, "segmentation": shape}
        return checked | ({"layer": obj["layer"]} if obj.get("layer") else {})

    def _check_segmentation(self, shape: segmentation.Segmentation, name: str) -> segmentation.Segmentation:
        if not shape:
            return None
        if isinstance(shape, dict):
            return self._check_rle(shape)
        polygons = [[float(value) for value in part] for part in (shape if isinstance(shape[0], list) else [shape])]
        # pycocotools allocates by a polygon's perimeter.
        if any(len(part) % 2 or not all(abs(value) <= 10 * max(self.stated) for value in part) for part in polygons):
            raise ValueError("a polygon has an odd number of coordinates, or one far outside the image")
        if any(len(part) < 6 for part in polygons):
            self._note(f"dropped a polygon of {name} that has fewer than three points")
        return [self._moved(part) for part in polygons if len(part) >= 6] or None

    def _check_rle(self, shape: dict[str, Any]) -> segmentation.Segmentation:
        height, width = shape["size"]
        counts = shape["counts"]
        if not _has_shape((width, height), self.stated) or width * height > images.MAX_PIXELS:
            raise ValueError(f"its mask is {width} x {height}, unlike its image")
        if isinstance(counts, list) and (sum(counts) > width * height or min(counts, default=0) < 0):
            raise ValueError("its run lengths do not fit its size")
        shape = segmentation.to_rle(shape, (width, height))
        if isinstance(counts, str):
            rle.decode(shape)  # refuses runs that overflow, which would hang pycocotools later
        if (width, height) == self.size and not self.is_turned:
            return shape
        mask = images.upright(Image.fromarray(rle.decode(shape)), self.orientation if self.is_turned else 1)
        return segmentation.from_mask(np.asarray(mask.resize(self.size, Image.Resampling.NEAREST)))

    def _moved(self, coordinates: list[float]) -> list[float]:
        if self.stated == self.size:
            return coordinates
        x, y = (np.reshape(coordinates, (-1, 2)) / self.stated).T
        if self.is_turned:
            x, y = {5: (y, x), 6: (1 - y, x), 7: (1 - y, 1 - x), 8: (y, 1 - x)}.get(self.orientation, (x, y))
        return (np.stack([x, y], 1) * self.size).round(3).ravel().tolist()

    def _is_visible(self, box: list[float]) -> bool:
        left, top, right, bottom = clip_box(box, self.size)
        return right > left and bottom > top

    def _note(self, text: str) -> None:
        source = self.example.extra["source"]
        self.findings.append(Finding("repaired", f"{Path(source)}: {text}.", [source, self.example.path]))


def clip_box(box: list[float], size: images.Size) -> list[float]:
    return [min(max(value, 0), limit) for value, limit in zip(box, size * 2, strict=True)]


def _has_shape(size: images.Size, other: images.Size) -> bool:
    """Whether the two sizes have the same aspect ratio, up to rounding."""
    return min(size) > 0 and abs(size[0] * other[1] - size[1] * other[0]) <= max(*size, *other)
