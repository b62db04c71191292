"""From a mask that is stretched over its box to the image's own pixels."""

from typing import Any

import numpy as np

from striate.components.formats import outlines
from striate.components.images import Size


def pasted(mask: np.ndarray, box: np.ndarray, size: Size) -> dict[str, Any]:
    """COCO run lengths of the pixels whose centres, sampled bilinearly, exceed a half. Works within the box only."""
    (left, columns), (top, rows) = (_weights(box[axis], box[axis + 2], size[axis], len(mask)) for axis in (0, 1))
    # COCO runs go down the columns. A blank row either side makes every run start and end within its column.
    patch = np.zeros((len(columns), len(rows) + 2), bool)
    patch[:, 1:-1] = columns @ mask.T @ rows.T >= 0.5
    column, row = np.nonzero(patch[:, 1:] != patch[:, :-1])
    edges, repeats = np.unique((left + column) * size[1] + top + row, return_counts=True)
    counts = np.diff([0, *edges[(repeats == 1) & (edges < size[0] * size[1])], size[0] * size[1]])
    return outlines.runs({"size": [size[1], size[0]], "counts": counts.tolist()}, size)


def _weights(start: float, end: float, length: int, cells: int) -> tuple[int, np.ndarray]:
    """The first pixel that the box touches, and the weight [pixels, cells] of each mask cell in each pixel."""
    first, last = max(0, int(start)), min(length, int(np.ceil(end)))
    centres = (np.arange(first, max(first, last), dtype=np.float32) + 0.5 - start) / max(
        end - start, 1e-6
    ) * cells - 0.5
    return first, np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(cells, dtype=np.float32)))
