"""An image and its objects as records: one for the whole image, or one for each tile. Boxes are (x1, y1, x2, y2)."""

import itertools
import math
from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images, segmentation
from striate.components.data.formats.objects import object_checks
from striate.components.data.records import RecordData
from striate.components.tasks.instances import MASK_SIDE, InstancesLabels

TINY = 4  # pixels of the input: the finest stride
ZOOM_HEADROOM = 1.6  # whole images are stored this much larger than the input, so that zooming in stays sharp
TILE_STEP = 0.75  # of a tile's side
MIN_IN_TILE = 0.6  # of its box; an object that a tile cuts further is ignored there, as a crowd is
Object = dict[str, Any]


def encode_records(objects: list[Object], data: bytes, labels: InstancesLabels, image_size: int) -> list[RecordData]:
    side = image_size if labels.tile_size else round(ZOOM_HEADROOM * image_size)
    photo = images.decode(data, lambda size: images.within(size, side), pixels=labels.pixels)
    objects = [obj | {"box": object_checks.clip_box(obj["box"], photo.size)} for obj in objects]
    sides = np.reshape([np.subtract(obj["box"][2:], obj["box"][:2]) for obj in objects if not obj["crowd"]], (-1, 2))
    remark = None
    if np.any(np.sqrt(sides.prod(1)) * image_size / max(photo.size) < TINY):
        remark = (
            "tiny_objects",
            f"have objects under {TINY} pixels at this input size. Raise data.image_size to find them",
        )
    whole = np.array([0, 0, *photo.size], float)
    records = []
    for part, window, within in (
        _tiles(photo, objects, labels.tile_size) if labels.tile_size else [(photo, whole, objects)]
    ):
        values, summary = _describe(within, window, photo.size, labels)
        if labels.tile_size:
            summary |= {"size": part.image.size[::-1], "image_count": len(objects)}
        records.append(RecordData(part, values, summary, remark))
    return records


def _tiles(
    photo: images.Photo, objects: list[Object], side: int
) -> list[tuple[images.Photo, np.ndarray, list[Object]]]:
    """Each tile's pixels, its box in the original photo, and its objects.

    Empty tiles teach what is not an object, but would crowd out the others. So at most one more of them is kept.
    """
    size = photo.image.size
    slacks = [max(length - side, 0) for length in size]
    lefts, tops = (
        np.linspace(0, slack, math.ceil(slack / (TILE_STEP * side)) + 1).round().astype(int).tolist()
        for slack in slacks
    )
    filled: list[tuple] = []
    empty: list[tuple] = []
    for top, left in itertools.product(tops, lefts):
        box = (left, top, min(left + side, size[0]), min(top + side, size[1]))
        window = np.array(box) * np.tile(np.divide(photo.size, size), 2)
        within = [cut for obj in objects if (cut := _cut(obj, window))]
        (filled if any(not obj["crowd"] for obj in within) else empty).append((box, window, within))
    kept = sorted({len(empty) * number // (len(filled) + 2) for number in range(1, len(filled) + 2) if empty})
    return [
        (photo.cropped(box)[0], window, within) for box, window, within in filled + [empty[index] for index in kept]
    ]


def _cut(obj: Object, window: np.ndarray) -> Object | None:
    """The part of an object that lies in a window."""
    box = np.array(obj["box"])
    part = np.concatenate([np.maximum(box[:2], window[:2]), np.minimum(box[2:], window[2:])])
    if np.any(part[2:] <= part[:2]):
        return None
    is_mostly_out = np.prod(part[2:] - part[:2]) < MIN_IN_TILE * np.prod(box[2:] - box[:2])
    return obj | {"box": part.tolist(), "crowd": bool(obj["crowd"] or is_mostly_out)}


def _describe(
    objects: list[Object], window: np.ndarray, size: images.Size, labels: InstancesLabels
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A record's values and summary, for the objects in a window of an image of `size`."""
    masks = np.zeros((max(1, len(objects)), MASK_SIDE, MASK_SIDE), np.uint8)
    for index, obj in enumerate(objects):
        if labels.has_masks and obj["segmentation"] and not obj["crowd"]:
            masks[index] = _within_box(obj["segmentation"], obj["box"], size)
    extent = window[2:] - window[:2]
    boxes = np.reshape([obj["box"] for obj in objects], (-1, 4))
    fractions = ((boxes - np.tile(window[:2], 2)) / np.tile(extent, 2))[:, [1, 0, 3, 2]]
    classes = np.array([labels.classes.index(obj["label"]) for obj in objects], int)
    is_crowd = np.array([obj["crowd"] for obj in objects], bool)
    values = {
        "boxes": fractions.ravel().tolist(),
        "classes": classes.tolist(),
        "crowd": is_crowd.astype(int).tolist(),
        "masks": images.to_bytes(Image.fromarray(masks.reshape(-1, MASK_SIDE)), "PNG"),
    }
    summary = {
        "size": [size[1], size[0]],
        "count": len(objects),
        "objects": (fractions[:, 2:] - fractions[:, :2])[~is_crowd].round(4).tolist(),
        "classes": classes[~is_crowd].tolist(),
    }
    return values, summary


def _within_box(shape: segmentation.Segmentation, box: list[float], size: images.Size) -> np.ndarray:
    """Crops a segmentation to its box and resizes it to MASK_SIDE, as coverage from 0 to 255."""
    if isinstance(shape, list):
        # Drawing at the image's own size would cost a full image for every object.
        side = 4 * MASK_SIDE
        scale = 4 * MASK_SIDE / np.maximum(np.subtract(box[2:], box[:2]), 1e-3)
        moved = [
            ((np.reshape(part, (-1, 2)) - box[:2]) * scale).clip(-50 * side, 50 * side).ravel().tolist()
            for part in shape
        ]
        return np.asarray(Image.fromarray(255 * segmentation.to_mask(moved, (side, side))).reduce(4))
    mask = Image.fromarray(255 * segmentation.to_mask(shape, size))
    return np.asarray(
        mask.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BILINEAR, box=(box[0], box[1], box[2], box[3]))
    )
