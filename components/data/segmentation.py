"""COCO segmentations: polygons, or compressed or uncompressed RLE."""

import warnings
from typing import Any

import numpy as np
from pycocotools import mask as rle

from striate.components.data.images import Size

Segmentation = Any

warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning)  # pycocotools under NumPy 2


def to_rle(shape: Segmentation, size: Size) -> dict[str, Any]:
    """Compressed RLE that can be serialised as JSON."""
    if isinstance(shape, list):
        shape = rle.merge(rle.frPyObjects(shape, size[1], size[0]))
    elif isinstance(shape["counts"], list):
        shape = rle.frPyObjects(shape, *shape["size"])
    counts = shape["counts"]
    return {
        "size": [int(side) for side in shape["size"]],
        "counts": counts if isinstance(counts, str) else counts.decode(),
    }


def to_mask(shape: Segmentation, size: Size) -> np.ndarray:
    """uint8 [H, W] of 0 and 1."""
    return rle.decode(to_rle(shape, size))


def from_mask(covered: np.ndarray) -> dict[str, Any]:
    return to_rle(rle.encode(np.asfortranarray(covered, np.uint8)), covered.shape[::-1])


def bounding_box(shape: Segmentation, size: Size) -> list[float]:
    """x1, y1, x2, y2."""
    if isinstance(shape, list):
        points = np.concatenate(shape).reshape(-1, 2)
        return [*points.min(0).tolist(), *points.max(0).tolist()]
    x, y, width, height = rle.toBbox(to_rle(shape, size)).tolist()
    return [x, y, x + width, y + height]


def area(shape: Segmentation, size: Size) -> float:
    return float(rle.area(to_rle(shape, size)))


def rectangle(box: list[float]) -> Segmentation:
    left, top, right, bottom = box
    return [[left, top, right, top, right, bottom, left, bottom]]
