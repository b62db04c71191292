"""Which images are copies of one another, and which are neighbouring frames of a video.

Each image is reduced to a thumbnail. A k-d tree over a few of its cosine coefficients proposes a handful of
neighbours, so the search takes n log n; those that match as thumbnails are decoded again and compared more finely.
"""

import functools
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from striate.components import images, parallel
from striate.components.colour import LUMA

FINE, COARSE = 32, 12  # thumbnail sides
OVERSAMPLE = 4  # a JPEG decoded straight to a small size is aliased differently at each scale
NEIGHBOURS = 4
# A copy's RMS difference is under a share of the contrast plus a floor, and no pixel's passes the peak. On photos,
# copies measure up to 0.11 of the contrast, and different images from 0.56.
COPY_SHARE, COPY_FLOOR, COPY_PEAK = 0.12, 1.0, 32
FRAME_SHARE, FRAME_MIN_SIDE, FRAME_RUN = 0.35, 64, 4
NUMBERED = re.compile(r"(.*?)(\d{1,18})\D*")

Pair = tuple[int, int]


@dataclass(frozen=True)
class Thumbnails:
    hashes: list[str]
    pixels: np.ndarray  # uint8 [N, COARSE, COARSE, 3]
    sizes: np.ndarray  # [N, 2]; zero for an unreadable image

    def save(self, path: Path) -> None:
        np.savez(path, hashes=self.hashes, pixels=self.pixels, sizes=self.sizes)


def thumbnails(paths: dict[str, str], earlier: Path | None) -> Thumbnails:
    """`paths` are by content hash. Those in the `earlier` file are not decoded again."""
    hashes = sorted(paths)
    found = Thumbnails(hashes, np.zeros((len(hashes), COARSE, COARSE, 3), np.uint8), np.zeros((len(hashes), 2), int))
    wanted = np.arange(len(hashes))
    if earlier:
        with np.load(earlier) as known:
            _, here, there = np.intersect1d(hashes, known["hashes"], assume_unique=True, return_indices=True)
            found.pixels[here], found.sizes[here], wanted = (
                known["pixels"][there],
                known["sizes"][there],
                np.setdiff1d(wanted, here),
            )

    def fill(indexes: np.ndarray) -> None:
        for index in indexes:
            if photo := _small(paths[hashes[index]], COARSE):
                found.pixels[index], found.sizes[index] = photo.image, photo.size

    list(parallel.in_order(fill, np.array_split(wanted, len(wanted) // 16 + 1)))
    return found


def _small(path: str, side: int) -> images.Photo | None:
    try:
        photo = images.decode(images.contents(path), lambda _: (OVERSAMPLE * side,) * 2)
    except images.UnreadableImage:
        return None
    return replace(photo, image=photo.image.reduce(OVERSAMPLE))


def frames(found: Thumbnails, paths: dict[str, str]) -> list[list[int]]:
    """Runs of images that are numbered in sequence, have one size, and each resemble the one before."""
    series = defaultdict(list)
    for index, content in enumerate(found.hashes):
        if found.sizes[index].min() >= FRAME_MIN_SIDE and (
            match := NUMBERED.fullmatch(Path(paths[content]).stem.partition(".rf.")[0])
        ):
            series[match[1], *found.sizes[index]].append((int(match[2]), index))
    runs = []
    for members in series.values():
        order = [index for _, index in sorted(members)]
        runs.append(order[:1])
        for before, index in itertools.pairwise(order):
            first, second = found.pixels[[before, index]].astype(np.float32)
            if np.sqrt(np.mean((first - second) ** 2)) > FRAME_SHARE * first.std((0, 1)).mean():
                runs.append([])
            runs[-1].append(index)
    return [run for run in runs if len(run) >= FRAME_RUN]


def copies(found: Thumbnails, paths: dict[str, str], runs: list[list[int]]) -> list[Pair]:
    """Pairs that are one photo resized, recompressed, mirrored or turned by right angles. Frames of a run are not."""
    run_of = {index: number for number, run in enumerate(runs) for index in run}

    @functools.lru_cache(1024)
    def fine(index: int) -> np.ndarray | None:
        photo = _small(paths[found.hashes[index]], FINE)
        return np.asarray(photo.image)[None] if photo else None

    def is_copy(pair: Pair) -> bool:
        first, second = map(fine, pair)
        return first is not None and second is not None and bool(_are_alike(first, second)[0])

    candidates = [
        (first, second)
        for first, second in _candidates(found.pixels)
        if run_of.get(first, -1) != run_of.get(second, -2)
    ]
    return list(itertools.compress(candidates, parallel.in_order(is_copy, candidates)))


def _candidates(pixels: np.ndarray) -> list[Pair]:
    from scipy.spatial import KDTree

    chunks = np.array_split(pixels, len(pixels) // 2048 + 1)
    points, contrast = (np.concatenate(parts) for parts in zip(*map(_described, chunks), strict=True))
    usable = np.flatnonzero(contrast > 2)  # a blank image is a copy of nothing in particular
    if len(usable) < 2:
        return []
    distances, near = KDTree(points[usable]).query(
        points[usable], min(NEIGHBOURS + 1, len(usable)), eps=0.5, workers=-1
    )
    rows, columns = np.nonzero(distances <= (COPY_SHARE * contrast[usable] + COPY_FLOOR)[:, None])
    pairs = np.unique(np.sort(np.stack([usable[rows], usable[near[rows, columns]]], 1), 1), axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    alike = [
        part[_are_alike(pixels[part[:, 0]], pixels[part[:, 1]])]
        for part in np.array_split(pairs, len(pairs) // 2048 + 1)
    ]
    return [(first, second) for first, second in np.concatenate(alike).tolist()]


def _described(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ten numbers that mirroring and turning leave alone, and that move less than the pixels; and the contrast."""
    values = pixels.astype(np.float32)
    waves = (
        np.cos(np.pi * np.arange(4)[:, None] * (np.arange(COARSE) + 0.5) / COARSE)
        * np.sqrt([1, 2, 2, 2])[:, None]
        / COARSE
    )
    strengths = np.abs(waves @ values.mean(3) @ waves.T)
    pairs = [np.sort([strengths[:, i, j], strengths[:, j, i]], 0) for i, j in ((0, 1), (0, 2), (1, 2))]
    points = np.vstack([values.mean((1, 2)).T / np.sqrt(3), *pairs, strengths[:, 1, 1]]).T
    return points, values.std((1, 2)).mean(1)


def _are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For thumbnails [N, S, S, 3], under any of the eight ways to mirror and turn."""
    first, found = first.astype(np.float32), np.zeros(len(first), bool)
    limit = COPY_SHARE * first.std((1, 2)).mean(1) + COPY_FLOOR
    for mirrored, turns in itertools.product((second, second[:, ::-1]), range(4)):
        difference = first - np.rot90(mirrored, turns, (1, 2))
        peak = np.abs(difference @ LUMA).max((1, 2))  # of brightness only, as JPEG blurs colour
        found |= (np.sqrt(np.mean(difference**2, (1, 2, 3))) <= limit) & (peak <= COPY_PEAK)
    return found
