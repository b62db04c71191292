"""RGB statistics of the training pixels: mean, covariance and principal components."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Sums over pixels of 1, r, g, b and the nine products. Integers are exact, so the result does not depend on
# how the work was divided or in what order it finished.
Moments = list[int]
NO_PIXELS: Moments = [0] * 13
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Pixels are multiplied in blocks of ROWS rows, for which float32 sums are still exact. Each row holds several pixels,
# since BLAS is slow on three columns.
ROWS = 256
SIDE_BY_SIDE = 4
CHUNK = 128 * ROWS * SIDE_BY_SIDE


@dataclass(frozen=True)
class ColourStats:
    """For pixels from 0 to 1."""

    mean: list[float]
    covariance: list[list[float]]
    eigenvalues: list[float]  # largest first
    eigenvectors: list[list[float]]  # one principal component a row

    @property
    def stddev(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))


def moments_of(pixels: np.ndarray) -> Moments:
    """The moments of one uint8 image [H, W, 3]."""
    flat = pixels.reshape(-1, 3)
    sums = np.zeros(3 * SIDE_BY_SIDE)
    products = np.zeros((3 * SIDE_BY_SIDE,) * 2)
    for start in range(0, len(flat), CHUNK):
        part = flat[start : start + CHUNK]
        blocks = np.zeros((-(-len(part) // (ROWS * SIDE_BY_SIDE)), ROWS, 3 * SIDE_BY_SIDE), np.float32)
        blocks.reshape(-1, 3)[: len(part)] = part
        sums += (np.ones(ROWS, np.float32) @ blocks).sum(0, dtype=np.float64)
        products += (blocks.swapaxes(1, 2) @ blocks).sum(0, dtype=np.float64)
    within_pixels = np.einsum("aiaj->ij", products.reshape(SIDE_BY_SIDE, 3, SIDE_BY_SIDE, 3))
    return [int(value) for value in (len(flat), *sums.reshape(-1, 3).sum(0), *within_pixels.ravel())]


def add(all_moments: Iterable[Moments]) -> Moments:
    """The Beam combiner."""
    return [sum(column) for column in zip(NO_PIXELS, *all_moments, strict=True)]


def statistics(moments: Moments) -> ColourStats:
    count = max(moments[0], 1)
    mean = np.array([total / count for total in moments[1:4]]) / 255
    covariance = np.array([total / count for total in moments[4:]]).reshape(3, 3) / 255**2 - np.outer(mean, mean)
    values, vectors = np.linalg.eigh(covariance)
    vectors = vectors.T[::-1]
    vectors *= np.sign(vectors[np.arange(3), np.abs(vectors).argmax(1)])[:, None]  # the sign is otherwise arbitrary
    return ColourStats(mean.tolist(), covariance.tolist(), values[::-1].clip(0).tolist(), vectors.tolist())
