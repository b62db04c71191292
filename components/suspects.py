"""Likely wrong labels: images whose nearest neighbours, as an ImageNet network sees them, have another class."""

import numpy as np

from striate.components import features
from striate.components import records as shards
from striate.components.artifact import Artifact
from striate.components.dataset import SPLITS, Finding, read_examples
from striate.components.observer import Observer
from striate.components.training import inputs
from striate.configs.schema import Model

NEIGHBOURS, DIMENSIONS = 10, 64
MAX_VOTERS = 50_000  # so that the time grows with the images, not with their square
MARGIN = 0.2  # by which another class must outvote an image's own


def find(data: Artifact, records: Artifact, observer: Observer) -> list[Finding]:
    """The surest first."""
    entries = [entry for split in SPLITS for entry in shards.entries(records, split)]
    embeddings, labels = features.of(entries, records, Model(), records.facts["image_size"], observer)
    names = records.facts["classes"]
    margins, rivals = outvoted(embeddings, labels)
    paths = {example.id: example.path for example in read_examples(data)}
    return [
        Finding(
            "suspect_label",
            f"{paths[entries[index].id]} is labelled {names[labels[index]]!r}, "
            f"but looks like images of {names[rivals[index]]!r}. Look at it.",
            [paths[entries[index].id]],
        )
        for index in np.argsort(-margins, kind="stable")
        if margins[index] > MARGIN
    ]


def outvoted(embeddings: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the share of neighbours' votes by which the best other class beats its own, and that class."""
    points = embeddings - embeddings.mean(0)
    points = points @ np.linalg.eigh(points.T @ points)[1][:, -DIMENSIONS:]
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    voters = np.array(inputs.in_turns(range(len(labels)), MAX_VOTERS, labels.__getitem__))
    sizes = np.bincount(labels[voters], minlength=labels.max() + 1)
    count, known = min(NEIGHBOURS, len(voters) - 1), points[voters].T
    margins, rivals = [], []
    for rows in np.array_split(np.arange(len(points)), len(points) // 512 + 1):
        likeness, places = points[rows] @ known, np.arange(len(rows))
        likeness[rows[:, None] == voters] = -np.inf
        near, votes = np.argpartition(-likeness, count - 1, axis=1)[:, :count], np.zeros((len(rows), len(sizes)))
        np.add.at(votes, (places[:, None], labels[voters[near]]), np.take_along_axis(likeness, near, 1).clip(1e-3))
        votes /= np.sqrt(sizes.clip(1))  # or every image of a small class would be outvoted
        votes /= votes.sum(1, keepdims=True)
        own, votes[places, labels[rows]] = votes[places, labels[rows]], 0
        margins.append(votes.max(1) - own)
        rivals.append(votes.argmax(1))
    return np.concatenate(margins), np.concatenate(rivals)
