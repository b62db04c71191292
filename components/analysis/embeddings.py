"""Nearest neighbours, k-means and a 2D map of embeddings [N, D], all on L2-normalised vectors."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps

MAP_CELLS = (24, 16)
THUMBNAIL = 44


def l2_normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def nearest(vectors: np.ndarray, query: np.ndarray, count: int) -> list[tuple[int, float]]:
    """Indexes and cosine similarities, most similar first."""
    similarity = l2_normalise(vectors) @ l2_normalise(query)
    return [(int(index), float(similarity[index])) for index in np.argsort(-similarity, kind="stable")[:count]]


def k_means(vectors: np.ndarray, count: int) -> np.ndarray:
    """Each vector's cluster index. Cluster 0 is the largest."""
    from sklearn.cluster import KMeans

    assigned = KMeans(count, n_init=4 if len(vectors) < 20_000 else 1, random_state=0).fit_predict(
        l2_normalise(vectors)
    )
    return np.argsort(np.argsort(-np.bincount(assigned, minlength=count), kind="stable"))[assigned]


def pca_2d(vectors: np.ndarray) -> np.ndarray:
    """[N, 2], along the first two principal components."""
    from sklearn.decomposition import PCA

    count = min(2, len(vectors) - 1, vectors.shape[1])
    points = (
        PCA(count, svd_solver="randomized", random_state=0).fit_transform(l2_normalise(vectors))
        if count
        else np.zeros((1, 0))
    )
    return np.pad(points, [(0, 0), (0, 2 - count)])


def thumbnail_map(points: np.ndarray, colours: list[list[int]], picture: Callable[[int], Image.Image]) -> Image.Image:
    """A 2D grid of thumbnails. Each occupied cell shows the image nearest to its centre, framed in its colour."""
    grid = (points - points.min(0)) / np.ptp(points, axis=0).clip(1e-12) * (np.array(MAP_CELLS) - 1)
    order = np.argsort(np.linalg.norm(grid - grid.round(), axis=1), kind="stable")
    cells, first = np.unique(grid.round().astype(int)[order], axis=0, return_index=True)
    sheet = Image.new("RGB", (MAP_CELLS[0] * THUMBNAIL, MAP_CELLS[1] * THUMBNAIL), "white")
    for (column, row), index in zip(cells.tolist(), order[first].tolist(), strict=True):
        framed = ImageOps.expand(ImageOps.fit(picture(index), (THUMBNAIL - 6,) * 2), 2, tuple(colours[index]))
        sheet.paste(framed, (column * THUMBNAIL, (MAP_CELLS[1] - 1 - row) * THUMBNAIL))
    return sheet
