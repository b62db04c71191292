"""From a mask that is stretched over its box to the image's own pixels."""

from typing import Any

import numpy as np

from striate.components.formats import outlines
from striate.components.images import Size


def pasted(mask: np.ndarray, box: np.ndarray, size: Size) -> dict[str, Any]:
    """COCO run lengths of the pixels whose centres, sampled bilinearly, exceed a half. Works within the box only."""
    top, tall = _stretched(np.pad(mask, 1), box[1], box[3], size[1])
    left, values = _stretched(np.ascontiguousarray(tall.T), box[0], box[2], size[0])
    # COCO runs go down the columns. A blank row either side makes every run start and end within its column.
    patch = np.zeros((values.shape[0], values.shape[1] + 2), bool)
    patch[:, 1:-1] = values >= 0.5
    column, row = np.divmod(np.flatnonzero(patch[:, 1:] != patch[:, :-1]), patch.shape[1] - 1)
    edges, repeats = np.unique((left + column) * size[1] + top + row, return_counts=True)
    counts = np.diff([0, *edges[(repeats == 1) & (edges < size[0] * size[1])], size[0] * size[1]])
    return outlines.runs({"size": [size[1], size[0]], "counts": counts.tolist()}, size)


def _stretched(cells: np.ndarray, start: float, end: float, length: int) -> tuple[int, np.ndarray]:
    """The first pixel that the box touches, and the rows of zero-bordered `cells` sampled at each of its pixels.

    A matrix product would be shorter, but BLAS's threads then spin, and halve the speed of onnxruntime's.
    """
    first, last, count = max(0, int(start)), min(length, int(np.ceil(end))), len(cells) - 2
    centres = np.arange(first, max(first, last), dtype=np.float32) + 0.5
    places = ((centres - start) / max(end - start, 1e-6) * count + 0.5).clip(0, count + 1)
    low = np.minimum(places.astype(int), count)
    share = (places - low).astype(cells.dtype)[:, None]
    return first, cells[low] * (1 - share) + cells[low + 1] * share
