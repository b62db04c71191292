"""Finds held-out images that show a training image's scene shifted, cropped or relit. They are only reported."""

from collections.abc import Iterator

import numpy as np

from striate.components.data.dataset import Example, Finding
from striate.components.ingest.duplicates.duplicate_groups import KEPT

MAX_COMPARISONS = 2_500_000_000  # above this, the held-out images are subsampled evenly
# Lowe's ratio test, which shots from a fixed camera never pass. Maps a further neighbour's rank to the largest allowed
# ratio of the match's distance to that neighbour's. The second entry allows for a burst of shots.
MAX_RATIOS = {2: 0.5, 8: 0.2}


def find(examples: list[Example], embeddings: np.ndarray, known: list[Finding]) -> list[Finding]:
    """Most similar first. Skips pairs whose images are both in a `known` leak finding."""
    points = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-9)
    splits = np.array([example.split for example in examples])
    reported = {path for finding in known if finding.kind in ("leak", "possible_leak") for path in finding.files}
    findings = []
    for held_out, learnt in ((splits == "val", splits == "train"), (splits == "test", splits != "test")):
        for row, match, similarity in _matches(points, np.flatnonzero(held_out), np.flatnonzero(learnt)):
            first = examples[match]
            second = examples[row]
            if not {first.path, second.path} <= reported:
                pair = f"The {first.split} image {first.path} and the {second.split} image {second.path}"
                message = f"{pair} may show one scene. {KEPT}"
                findings.append(Finding("possible_leak", message, [first.path, second.path], round(similarity, 3)))
    return sorted(findings, key=lambda finding: -(finding.score or 0))


def _matches(points: np.ndarray, held_out: np.ndarray, learnt: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """A held-out image's index, its match's, and their cosine similarity."""
    held_out = held_out[:: len(held_out) * len(learnt) // MAX_COMPARISONS + 1]
    known = points[learnt].T
    ranks = np.minimum(list(MAX_RATIOS), len(learnt) - 1)
    for rows in np.array_split(held_out, len(held_out) * len(learnt) // 2**24 + 1):
        distances = 1 - points[rows] @ known
        limits = (np.partition(distances, ranks, axis=1)[:, ranks] * list(MAX_RATIOS.values())).max(1)
        for row in np.flatnonzero(distances.min(1) < limits):
            yield rows[row], learnt[distances[row].argmin()], float(1 - distances[row].min().clip(0, 1))
