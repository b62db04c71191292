"""Anchors that fit the data's objects."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class AnchorPlan:
    finest_level: int
    scales: list[list[float]]  # for each level from the finest, the square roots of its anchors' areas
    aspects: list[float]  # height over width


def plan(sizes: np.ndarray, finest_level: int, coarsest_level: int) -> AnchorPlan:
    """Plans two scales per level and three aspect ratios, from the objects' sizes [N, 2] on the canvas."""
    sizes = np.maximum(sizes, 1)
    scales = np.sqrt(sizes.prod(1))
    aspects = sizes[:, 0] / sizes[:, 1]
    # The stride-4 level has three times the anchors of all others together, so it is used only where it is needed.
    finest = 2 if np.quantile(scales, 0.25) < 12 else finest_level
    smallest = max(np.quantile(scales, 0.03) * 0.85, 2.0**finest)
    # The coarsest level's anchors span at least four of its cells, since a small anchor needs a fine grid.
    largest = max(np.quantile(scales, 0.98) * 1.15, 4 * smallest, 4 * 2.0**coarsest_level)
    ladder = np.geomspace(smallest, largest, 2 * (coarsest_level - finest + 1)).reshape(-1, 2)
    low, middle, high = np.quantile(aspects, [0.12, 0.5, 0.88]).clip(1 / 8, 8).tolist()
    return AnchorPlan(finest, ladder.tolist(), [min(low, middle / 1.4), middle, max(high, middle * 1.4)])


def grid(anchor_plan: AnchorPlan, canvas: tuple[int, int]) -> np.ndarray:
    """[A, 4], by level, row, column and shape: the order of the region proposal network's outputs."""
    levels = []
    for level, scales in enumerate(anchor_plan.scales, anchor_plan.finest_level):
        sizes = [(scale * aspect**0.5, scale / aspect**0.5) for scale in scales for aspect in anchor_plan.aspects]
        halves = np.array(sizes) / 2
        rows, columns = ((np.arange(-(-side // 2**level)) + 0.5) * 2**level for side in canvas)
        centres = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1)[:, :, None]
        levels.append(np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4))
    return np.concatenate(levels).astype(np.float32)
