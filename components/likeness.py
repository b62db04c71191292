"""Which images are copies of one another, and which are neighbouring frames of a video.

Each image is reduced to a thumbnail. A k-d tree over a few of its cosine coefficients proposes a handful of
neighbours, so the search takes n log n; those that match as thumbnails are decoded again and compared more finely.
"""

import contextlib
import functools
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from striate.components import images, parallel
from striate.components.colour import LUMA

FINE, COARSE = 32, 12  # thumbnail sides
OVERSAMPLE = 4  # a JPEG decoded straight to a small size is aliased differently at each scale
NEIGHBOURS = 4
# A copy's RMS difference is under a share of the contrast plus a floor, and no pixel's passes the peak. On photos,
# copies measure up to 0.11 of the contrast, and different images from 0.56.
COPY_SHARE, COPY_FLOOR, COPY_PEAK = 0.12, 1.0, 32
ORIGINAL_RATIO = 3  # how much further than its original a copy must be from any other earlier image
FRAME_SHARE, FRAME_MIN_SIDE, FRAME_RUN = 0.35, 64, 4
NUMBERED = re.compile(r"(.*?)(\d{1,18})\D*")

Pair = tuple[int, int]


@dataclass(frozen=True)
class Thumbnails:
    hashes: list[str]  # of the files
    pixels: np.ndarray  # uint8 [N, COARSE, COARSE, 3]
    sizes: np.ndarray  # [N, 2]; zero for an unreadable image
    pixel_hashes: list[str]  # an unreadable image has its file's hash

    def save(self, path: Path) -> None:
        np.savez(path, hashes=self.hashes, pixels=self.pixels, sizes=self.sizes, pixel_hashes=self.pixel_hashes)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            pixel_hashes = stored.get("pixel_hashes", stored["hashes"])  # releases up to 0.3.0 stored none
            return cls(stored["hashes"].tolist(), stored["pixels"], stored["sizes"], pixel_hashes.tolist())


def thumbnails(paths: dict[str, str], earlier: Thumbnails | None) -> Thumbnails:
    """`paths` are by file hash. Those among the `earlier` ones are not decoded again."""
    hashes = sorted(paths)
    pixels, sizes = np.zeros((len(hashes), COARSE, COARSE, 3), np.uint8), np.zeros((len(hashes), 2), int)
    pixel_hashes, wanted = list(hashes), np.arange(len(hashes))
    if earlier:
        _, here, there = np.intersect1d(hashes, earlier.hashes, assume_unique=True, return_indices=True)
        pixels[here] = earlier.pixels[there]
        sizes[here] = earlier.sizes[there]
        for index, earlier_index in zip(here, there, strict=True):
            pixel_hashes[index] = earlier.pixel_hashes[earlier_index]
        wanted = np.flatnonzero(sizes[:, 0] == 0)

    def fill(indexes: np.ndarray) -> None:
        for index in indexes:
            with contextlib.suppress(images.UnreadableImage):
                photo = images.read(paths[hashes[index]])
                small = photo.image.resize((OVERSAMPLE * COARSE,) * 2, Image.Resampling.BILINEAR, reducing_gap=1)
                pixels[index] = np.asarray(small.reduce(OVERSAMPLE))
                sizes[index] = photo.size
                pixel_hashes[index] = images.pixel_hash(photo)

    list(parallel.in_order(fill, np.array_split(wanted, len(wanted) // 16 + 1)))
    return Thumbnails(hashes, pixels, sizes, pixel_hashes)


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
        try:
            photo = images.decode(images.contents(paths[found.hashes[index]]), lambda _: (OVERSAMPLE * FINE,) * 2)
        except images.UnreadableImage:
            return None
        return np.asarray(photo.image.reduce(OVERSAMPLE))[None]

    def is_copy(pair: Pair) -> bool:
        first, second = map(fine, pair)
        return first is not None and second is not None and bool(_are_alike(first, second)[0])

    candidates = [
        (first, second)
        for first, second in _candidates(found.pixels)
        if run_of.get(first, -1) != run_of.get(second, -2)
    ]
    return list(itertools.compress(candidates, parallel.in_order(is_copy, candidates)))


def originals(found: Thumbnails, indexes: list[int], earlier: Thumbnails) -> dict[str, str]:
    """For those of these images that are copies of earlier ones: the original's file hash, by the copy's.

    Only thumbnails can be compared, and a fixed camera's all look alike. So the match must also stand out from the
    next best, as in Lowe's ratio test.
    """
    from scipy.spatial import KDTree

    if not indexes or len(earlier.hashes) < 2:
        return {}
    tree = KDTree(_all_described(earlier.pixels)[0])
    matches: dict[str, str] = {}
    for part in np.array_split(indexes, len(indexes) // 2048 + 1):
        pixels = found.pixels[part]
        near = tree.query(_described(pixels)[0], min(NEIGHBOURS, len(earlier.hashes)), eps=0.5, workers=-1)[1]
        distances = np.sqrt(np.mean((pixels[:, None].astype(np.float32) - earlier.pixels[near]) ** 2, (2, 3, 4)))
        best = near[np.arange(len(part)), distances.argmin(1)]
        nearest, runner_up = np.sort(distances, 1)[:, :2].T
        is_copy = (ORIGINAL_RATIO * nearest + COPY_FLOOR < runner_up) & _are_alike(pixels, earlier.pixels[best])
        is_copy &= found.sizes[part, 0] > 0
        matches |= {found.hashes[new]: earlier.hashes[old] for new, old in np.stack([part, best], 1)[is_copy]}
    return matches


def _candidates(pixels: np.ndarray) -> list[Pair]:
    from scipy.spatial import KDTree

    points, contrast = _all_described(pixels)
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


def _all_described(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_described`, in bounded memory."""
    points, contrast = zip(*map(_described, np.array_split(pixels, len(pixels) // 2048 + 1)), strict=True)
    return np.concatenate(points), np.concatenate(contrast)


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
