"""Draws ground-truth or predicted objects on their photo."""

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
        encoded_mask = obj["segmentation"]
        mask = segmentation.to_mask(encoded_mask, image.size)[top:bottom, left:right].copy() if encoded_mask else None
        masks.append(mask if mask is not None and mask.size else None)
    captions = []
    for obj in objects:
        if "score" in obj:
            captions.append(f"{obj['label']} {obj['score']:.2f}")
        elif obj["crowd"]:
            captions.append(f"{obj['label']} (ignored)")
        else:
            captions.append(obj["label"])
    own_colours = [colours[obj["label"]] for obj in objects]
    return drawing.draw_boxes(small, boxes * small.width / image.width, masks, captions, own_colours)
