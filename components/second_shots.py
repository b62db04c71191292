"""Held-out images that show a training image's scene again: shifted, cropped, or in other light. Nothing is dropped."""

import numpy as np

from striate.components.dataset import Example, Finding
from striate.components.leaks import KEPT

MAX_COMPARISONS = 2_500_000_000  # past it, an even sample of the held-out images is looked at
MIN_SIMILARITY = 0.75
# The match must stand out, as in Lowe's ratio test, which a fixed camera's shots never do. By the rank of a further
# neighbour, this is the largest share of its distance that the match's may be. The second allows for a burst of shots.
MAX_RATIOS = {2: 0.5, 8: 0.2}


def find(examples: list[Example], embeddings: np.ndarray, known: list[Finding]) -> list[Finding]:
    """The surest first. Images that a `known` finding already pairs are passed over."""
    is_trained = np.array([example.split == "train" for example in examples])
    trained, held_out = np.flatnonzero(is_trained), np.flatnonzero(~is_trained)
    if len(trained) < 2:
        return []
    points = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-9)
    held_out = held_out[:: len(held_out) * len(trained) // MAX_COMPARISONS + 1]
    reported = {path for finding in known if finding.kind in ("leak", "possible_leak") for path in finding.files}
    learnt, findings = points[trained].T, []
    ranks = np.minimum(list(MAX_RATIOS), len(trained) - 1)
    for rows in np.array_split(held_out, len(held_out) * len(trained) // 2**24 + 1):
        distances = 1 - points[rows] @ learnt
        limits = (np.partition(distances, ranks, axis=1)[:, ranks] * list(MAX_RATIOS.values())).max(1)
        for row, match, least, limit in zip(rows, trained[distances.argmin(1)], distances.min(1), limits, strict=True):
            own, other = examples[row], examples[match]
            is_new = not {own.path, other.path} <= reported
            if is_new and least <= 1 - MIN_SIMILARITY and least < limit:
                message = (
                    f"The train image {other.path} and the {own.split} image {own.path} may show one scene. {KEPT}"
                )
                findings.append(Finding("possible_leak", message, [other.path, own.path], round(float(1 - least), 3)))
    return sorted(findings, key=lambda finding: -(finding.score or 0))
