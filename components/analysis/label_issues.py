"""Likely label errors: images whose nearest neighbours in an ImageNet embedding have another class."""

import numpy as np

from striate.components.core.sampling import stratified_sample
from striate.components.data.dataset import Example, Finding

NEIGHBOURS = 10
DIMENSIONS = 64
MAX_VOTERS = 50_000  # keeps the time linear in the number of images, not quadratic
MARGIN = 0.2  # by which another class must outvote an image's own


def find(examples: list[Example], embeddings: np.ndarray) -> list[Finding]:
    """Sorted by vote margin, largest first."""
    names, labels = np.unique([example.target for example in examples], return_inverse=True)
    margins, best_others = knn_vote_margins(embeddings, labels)
    findings = []
    for index in np.argsort(-margins, kind="stable")[: np.sum(margins > MARGIN)]:
        example = examples[index]
        suggested = str(names[best_others[index]])
        message = f"{example.path} is labelled {example.target!r}, but looks like images of {suggested!r}. Look at it."
        findings.append(Finding("suspect_label", message, [example.path], round(float(margins[index]), 3), suggested))
    return findings


def knn_vote_margins(embeddings: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the share of neighbours' votes by which the best other class beats its own, and that class."""
    points = embeddings - embeddings.mean(0)
    points = points @ np.linalg.eigh(points.T @ points)[1][:, -DIMENSIONS:]
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    voters = np.array(stratified_sample(range(len(labels)), MAX_VOTERS, labels.__getitem__))
    sizes = np.bincount(labels[voters], minlength=labels.max() + 1)
    count = min(NEIGHBOURS, len(voters) - 1)
    voter_points = points[voters].T
    margins = []
    best_others = []
    for rows in np.array_split(np.arange(len(points)), len(points) // 512 + 1):
        similarity = points[rows] @ voter_points
        row_indexes = np.arange(len(rows))
        similarity[rows[:, None] == voters] = -np.inf
        near = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
        votes = np.zeros((len(rows), len(sizes)))
        np.add.at(
            votes, (row_indexes[:, None], labels[voters[near]]), np.take_along_axis(similarity, near, 1).clip(1e-3)
        )
        votes /= np.sqrt(sizes.clip(1))  # or every image of a small class would be outvoted
        votes /= votes.sum(1, keepdims=True)
        own = votes[row_indexes, labels[rows]]
        votes[row_indexes, labels[rows]] = 0
        margins.append(votes.max(1) - own)
        best_others.append(votes.argmax(1))
    return np.concatenate(margins), np.concatenate(best_others)
