"""Objects, true or predicted, drawn on their photo."""

from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images, segmentation
from striate.components.report import drawing


def draw_objects(image: Image.Image, objects: list[dict[str, Any]], classes: list[str], side: int) -> Image.Image:
    """At a longer side of at most `side`."""
    small = image.resize(images.within(image.size, side))
    colours = dict(zip(classes, drawing.palette(len(classes)), strict=True))
    boxes = np.reshape([obj["box"] for obj in objects], (-1, 4))
    masks: list[np.ndarray | None] = []
    for obj, (left, top, right, bottom) in zip(objects, boxes.round().clip(0).astype(int), strict=True):
        outline = obj["segmentation"]
        mask = segmentation.to_mask(outline, image.size)[top:bottom, left:right].copy() if outline else None
        masks.append(mask if mask is not None and mask.size else None)
    captions = [
        obj["label"] + (f" {obj['score']:.2f}" if "score" in obj else " (ignored)" * obj["crowd"]) for obj in objects
    ]
    own_colours = [colours[obj["label"]] for obj in objects]
    return drawing.draw_boxes(small, boxes * small.width / image.width, masks, captions, own_colours)
