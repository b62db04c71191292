"""Finds near duplicates, the proven copies among them, and consecutive video frames.

A k-d tree over a few DCT coefficients of each thumbnail proposes a few neighbours, so the search takes O(n log n).
Thumbnails only give candidates; `copy_proof` verifies them.
"""

import itertools
import os
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from striate.components.core import parallel
from striate.components.data import images
from striate.components.data.colour import LUMA
from striate.components.ingest import thumbnails
from striate.components.ingest.duplicates import copy_proof
from striate.components.ingest.thumbnails import COARSE, Thumbnails

NEIGHBOURS = 4  # an image with this many near duplicates is in a "crowd": a dense cluster, as from a fixed camera
# Crowd neighbours to compare at higher resolution, for an image with a common size and encoder, and for any other.
USUAL_CANDIDATES = 12
ODD_CANDIDATES = 256
CHUNK = 512  # images at a time, to bound memory
# Near duplicates have an RMS difference under COPY_SHARE * contrast + COPY_FLOOR, and no pixel differs by more than
# COPY_PEAK. On photos, copies measure up to 0.11 of the contrast, and different images from 0.56.
COPY_SHARE = 0.12
COPY_FLOOR = 1.0
COPY_PEAK = 32
ORIGINAL_RATIO = 3  # how much further than its original a copy must be from any other image
FRAME_SHARE = 0.35
FRAME_MIN_SIDE = 64
FRAME_RUN = 4
NUMBERED = re.compile(r"(.*?)(\d{1,18})\D*")

Pair = tuple[int, int]
Proofs = dict[str, float | None]  # `copy_proof.residual`, by its arguments' hashes


class SimilarPairs(NamedTuple):
    alone: list[Pair]  # that no third image resembles as closely
    in_crowds: list[Pair]  # the few in a crowd that might be copies


def video_frames(decoded: Thumbnails, paths: dict[str, str]) -> list[list[int]]:
    """Runs of images that are numbered in sequence, have one size, and each resemble the one before."""
    series = defaultdict(list)
    for index, content in enumerate(decoded.hashes.tolist()):
        if decoded.sizes[index].min() >= FRAME_MIN_SIDE and (
            match := NUMBERED.fullmatch(paths[content].rpartition(os.sep)[2].rpartition(".")[0].partition(".rf.")[0])
        ):
            series[match[1], *decoded.sizes[index]].append((int(match[2]), index))
    runs = []
    for members in series.values():
        order = [index for _, index in sorted(members)]
        runs.append(order[:1])
        for pairs in _chunks(np.array(list(itertools.pairwise(order)), int).reshape(-1, 2)):
            before, after = decoded.pixels[pairs.T].astype(np.float32)
            changes = np.sqrt(np.mean((before - after) ** 2, (1, 2, 3)))
            for index, is_cut in zip(
                pairs[:, 1].tolist(), changes > FRAME_SHARE * before.std((1, 2)).mean(1), strict=True
            ):
                if is_cut:
                    runs.append([])
                runs[-1].append(index)
    return [run for run in runs if len(run) >= FRAME_RUN]


def similar_pairs(decoded: Thumbnails, paths: dict[str, str], runs: list[list[int]]) -> SimilarPairs:
    """Near-duplicate pairs under any flip or 90-degree rotation. Pairs within one frame sequence are left out."""
    from scipy.spatial import KDTree

    points, contrast = _descriptors_in_chunks(decoded.pixels)
    usable = np.flatnonzero(contrast > 2)  # blank images would all match each other
    usable = usable[np.unique(decoded.pixel_hashes[usable], return_index=True)[1]]
    if len(usable) < 2:
        return SimilarPairs([], [])
    count = min(NEIGHBOURS + 1, len(usable))
    distances, near = KDTree(points[usable]).query(points[usable], count, eps=0.5, workers=-1)
    rows, columns = np.nonzero(distances <= (COPY_SHARE * contrast[usable] + COPY_FLOOR)[:, None])
    pairs = _similar_among(np.stack([usable[rows], usable[near[rows, columns]]], 1), decoded)
    touches_crowd = (np.bincount(pairs.ravel(), minlength=len(points)) >= NEIGHBOURS)[pairs].any(1)
    outstanding, closest = _closest_in_crowd(np.unique(pairs[touches_crowd]), points, decoded, paths)
    run_of = {index: number for number, run in enumerate(runs) for index in run}

    def listed(chosen: list[Pair]) -> list[Pair]:
        alike = _similar_among(np.array(chosen, int).reshape(-1, 2), decoded).tolist()
        return [(first, second) for first, second in alike if run_of.get(first, -1) != run_of.get(second, -2)]

    alone = listed([*pairs[~touches_crowd].tolist(), *outstanding])
    return SimilarPairs(alone, sorted(set(listed(closest)) - set(alone)))


def _similar_among(pairs: np.ndarray, decoded: Thumbnails) -> np.ndarray:
    """The unique pairs whose thumbnails are similar."""
    pairs = np.unique(np.sort(pairs, 1), axis=0)
    parts = _chunks(pairs[pairs[:, 0] != pairs[:, 1]])
    return np.concatenate(
        [part[_are_similar(decoded.pixels[part[:, 0]], decoded.pixels[part[:, 1]])] for part in parts]
    )


def _closest_in_crowd(
    crowd: np.ndarray, points: np.ndarray, decoded: Thumbnails, paths: dict[str, str]
) -> tuple[list[Pair], list[Pair]]:
    """The pairs that pass a ratio test, and others worth verifying. Only noise tells a copy's source from the rest.

    A copy is nearly always saved in another size or quality than its source, and than the crowd.
    """
    from scipy.spatial import KDTree

    outstanding: list[Pair] = []
    closest: list[Pair] = []
    if not len(crowd):
        return outstanding, closest
    fine = np.stack(list(parallel.parallel_map(thumbnails.fine, [paths[content] for content in decoded.hashes[crowd]])))
    encodings = np.column_stack([decoded.sizes[crowd], decoded.encoders[crowd]])
    _, encoding_ids, counts = np.unique(encodings, axis=0, return_inverse=True, return_counts=True)
    tree = KDTree(points[crowd])
    is_usual = counts[encoding_ids] >= len(crowd) / 4
    for own, index in enumerate(crowd.tolist()):
        count = min(len(crowd), 1 + (USUAL_CANDIDATES if is_usual[own] else ODD_CANDIDATES))
        near = np.setdiff1d(tree.query(points[index], count)[1], [own], assume_unique=True)
        turns = [np.rot90(mirrored, turn) for mirrored in (fine[own], fine[own, ::-1]) for turn in range(4)]
        turned, others = (np.reshape(rows, (len(rows), -1)).astype(np.float64) for rows in (turns, fine[near]))
        squares = turned[0] @ turned[0] + np.einsum("ij,ij->i", others, others)[:, None] - 2 * others @ turned.T
        best, *runners_up = squares.min(1).argsort()[:2]
        stands_out = all(ORIGINAL_RATIO**2 * squares[best].min() < squares[other].min() for other in runners_up)
        is_turned = ORIGINAL_RATIO**2 * squares[best].min() < squares[best, 0]
        if stands_out and encoding_ids[own] != encoding_ids[near[best]]:
            outstanding.append((index, crowd[near[best]]))
        elif stands_out or (is_turned and is_usual[own]):
            closest.append((index, crowd[near[best]]))
        closest += [
            (index, crowd[near[one]]) for one in (best, *runners_up) if encoding_ids[own] != encoding_ids[near[one]]
        ]
    return outstanding, closest


def copies(
    alike: SimilarPairs, decoded: Thumbnails, paths: dict[str, str], earlier: Proofs
) -> tuple[list[Pair], Proofs]:
    """The proven (source, copy) pairs, and the proofs for caching. A copy's source has the lowest residual."""
    proofs: Proofs = {}

    def prove(job: tuple[Pair, bool]) -> tuple[float, int, int] | None:
        pair, is_lenient = job
        for source, copy in itertools.permutations(sorted(pair, key=lambda index: -decoded.sizes[index].prod())):
            hashes = [str(decoded.hashes[index]) for index in (source, copy)]
            key = f"{hashes[0]} {hashes[1]} {is_lenient}"
            try:
                files = (images.contents(paths[content]) for content in hashes)
                proofs[key] = (
                    earlier[key] if key in earlier else copy_proof.residual(next(files), next(files), is_lenient)
                )
            except images.UnreadableImage:
                return None
            if (residual := proofs[key]) is not None:
                return residual, source, copy
        return None

    jobs = [(pair, True) for pair in alike.alone] + [(pair, False) for pair in alike.in_crowds]
    proven = sorted(filter(None, parallel.parallel_map(prove, jobs)), reverse=True)
    sources = {copy: source for _, source, copy in proven}
    return sorted((source, copy) for copy, source in sources.items()), proofs


def originals(decoded: Thumbnails, indexes: list[int], earlier: Thumbnails) -> dict[str, str]:
    """Maps the file hash of each image that is a copy of an earlier one to its original's file hash.

    Only thumbnails can be compared, and a fixed camera's all look alike. So the match must also stand out from the
    next best, as in Lowe's ratio test.
    """
    from scipy.spatial import KDTree

    if not indexes or len(earlier.hashes) < 2:
        return {}
    tree = KDTree(_descriptors_in_chunks(earlier.pixels)[0])
    matches: dict[str, str] = {}
    for part in _chunks(np.array(indexes)):
        pixels = decoded.pixels[part]
        near = tree.query(_descriptors(pixels)[0], min(NEIGHBOURS, len(earlier.hashes)), eps=0.5, workers=-1)[1]
        distances = np.sqrt(np.mean((pixels[:, None].astype(np.float32) - earlier.pixels[near]) ** 2, (2, 3, 4)))
        best = near[np.arange(len(part)), distances.argmin(1)]
        nearest, runner_up = np.sort(distances, 1)[:, :2].T
        is_copy = (ORIGINAL_RATIO * nearest + COPY_FLOOR < runner_up) & _are_similar(pixels, earlier.pixels[best])
        is_copy &= decoded.sizes[part, 0] > 0
        matches |= dict(
            zip(decoded.hashes[part[is_copy]].tolist(), earlier.hashes[best[is_copy]].tolist(), strict=True)
        )
    return matches


def _chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, len(values) // CHUNK + 1)


def _descriptors_in_chunks(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_descriptors`, in bounded memory."""
    points, contrast = zip(*map(_descriptors, _chunks(pixels)), strict=True)
    return np.concatenate(points), np.concatenate(contrast)


def _descriptors(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ten flip- and rotation-invariant features whose distance is at most the pixels' RMS distance; and contrast."""
    values = pixels.astype(np.float32)
    dct_basis = (
        np.cos(np.pi * np.arange(4)[:, None] * (np.arange(COARSE) + 0.5) / COARSE)
        * np.sqrt([1, 2, 2, 2])[:, None]
        / COARSE
    )
    magnitudes = np.abs(dct_basis @ values.mean(3) @ dct_basis.T)
    pairs = [np.sort([magnitudes[:, i, j], magnitudes[:, j, i]], 0) for i, j in ((0, 1), (0, 2), (1, 2))]
    points = np.vstack([values.mean((1, 2)).T / np.sqrt(3), *pairs, magnitudes[:, 1, 1]]).T
    return points, values.std((1, 2)).mean(1)


def _are_similar(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compares thumbnails [N, S, S, 3] under all eight flips and 90-degree rotations."""
    first = first.astype(np.float32)
    is_similar = np.zeros(len(first), bool)
    limit = COPY_SHARE * first.std((1, 2)).mean(1) + COPY_FLOOR
    for mirrored, turns in itertools.product((second, second[:, ::-1]), range(4)):
        difference = first - np.rot90(mirrored, turns, (1, 2))
        peak = np.abs(difference @ LUMA).max((1, 2))  # of brightness only, as JPEG blurs colour
        is_similar |= (np.sqrt(np.mean(difference**2, (1, 2, 3))) <= limit) & (peak <= COPY_PEAK)
    return is_similar
