"""An example's ground-truth class map at full resolution, for both training and evaluation."""

import numpy as np

from striate.components.data import images, segmentation
from striate.components.data.dataset import Example
from striate.components.data.formats.masks import mask_files
from striate.components.tasks.semantic import UNLABELLED, SemanticLabels


def class_map(
    example: Example, mask: bytes | None, size: images.Size, orientation: int, labels: SemanticLabels
) -> np.ndarray:
    """uint8 [H, W] of class indexes, from the mask file's bytes or else from the example's segmentations."""
    if mask is None:
        return _rasterise(example.target["objects"], size, labels.classes)
    try:
        file = mask_files.decode(mask)
        kind = labels.kind
    except images.UnreadableImage as error:
        raise images.UnreadableImage(f"of its mask {example.files['mask']}, {error}") from None
    codes = file.values if kind == "index" else file.colours()
    if kind == "two_tone":
        codes = np.where(codes >= 0x800000, np.uint8(255), np.uint8(0))
    codes = mask_files.align_to_image(codes, size, orientation, example.files)
    table = np.full(int(codes.max()) + 1, UNLABELLED, np.uint8)
    for code, name in example.target:
        table[code] = labels.classes.index(name)
    return table[codes]


def _rasterise(objects: list[dict], size: images.Size, classes: list[str]) -> np.ndarray:
    """Draws by layer, then by falling area so that small objects stay visible. Class 0 is the background."""
    class_indexes = np.zeros(size[::-1], np.uint8, order="F")
    for obj in sorted(objects, key=lambda obj: (obj.get("layer", 0), -obj["area"])):
        mask = segmentation.to_mask(obj["segmentation"] or segmentation.rectangle(obj["box"]), size)
        is_known = obj["segmentation"] and obj["label"] is not None
        class_indexes[mask > 0] = classes.index(obj["label"]) if is_known else UNLABELLED
    return np.ascontiguousarray(class_indexes)
