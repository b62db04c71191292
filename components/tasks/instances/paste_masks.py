"""Pastes a box-relative mask into the full image, as RLE."""

from typing import Any

import numpy as np

from striate.components.data import segmentation
from striate.components.data.images import Size


def paste_mask(mask: np.ndarray, box: np.ndarray, size: Size) -> dict[str, Any]:
    """COCO RLE of the pixels whose centres, sampled bilinearly, are at least 0.5.

    Runs go down the columns, where the value is linear between cells. So the ends of runs are computed analytically,
    and the cost grows with the box's width, not its area.
    """
    left, top, right, bottom = box.tolist()
    width, height = size
    columns = np.arange(max(0, int(left)), min(width, int(np.ceil(right))))
    profiles = _sampled(np.pad(mask.T, 1), (columns + 0.5 - left) / max(right - left, 1e-6)) - 0.5
    column, cell = np.nonzero(np.diff(profiles >= 0))  # the border of zeros ends every run within its column
    above = profiles[column, cell]
    below = profiles[column, cell + 1]
    crossings = top + (cell + above / (above - below) - 0.5) / len(mask) * (bottom - top) - 0.5
    rows = np.where(below >= 0, np.ceil(crossings), np.floor(crossings) + 1).clip(0, height).astype(int)
    edges, repeats = np.unique(columns[column] * height + rows, return_counts=True)
    edges = edges[(repeats % 2 == 1) & (edges < width * height)]
    counts = np.diff(edges, prepend=0, append=width * height)
    return segmentation.to_rle({"size": [height, width], "counts": counts.tolist()}, size)


def _sampled(cells: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Linearly interpolates the rows of zero-padded `cells` at `places`, from 0 to 1 across the box.

    A matrix product would be shorter, but BLAS's threads then spin, and halve the speed of onnxruntime's.
    """
    count = len(cells) - 2
    places = (places * count + 0.5).clip(0, count + 1)
    low = np.minimum(places.astype(int), count)
    share = (places - low)[:, None]
    return cells[low] * (1 - share) + cells[low + 1] * share
