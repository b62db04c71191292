"""Objects, true or predicted, drawn on their photo."""

from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data import segmentation as outlines
from striate.components.report import drawing


def with_objects(image: Image.Image, objects: list[dict[str, Any]], classes: list[str], side: int) -> Image.Image:
    """At a longer side of at most `side`."""
    small = image.resize(images.within(image.size, side))
    colours = dict(zip(classes, drawing.palette(len(classes)), strict=True))
    boxes, masks = np.reshape([found["box"] for found in objects], (-1, 4)), list[np.ndarray | None]()
    for found, (left, top, right, bottom) in zip(objects, boxes.round().clip(0).astype(int), strict=True):
        outline = found["segmentation"]
        mask = outlines.pixels(outline, image.size)[top:bottom, left:right].copy() if outline else None
        masks.append(mask if mask is not None and mask.size else None)
    captions = [
        found["label"] + (f" {found['score']:.2f}" if "score" in found else " (ignored)" * found["crowd"])
        for found in objects
    ]
    own_colours = [colours[found["label"]] for found in objects]
    return drawing.outlined(small, boxes * small.width / image.width, masks, captions, own_colours)
