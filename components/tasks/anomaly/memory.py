"""Fills a `PatchMemory` with the patches of good images, and scores each of those images against the others.

An image's features are float16 [h, w, D], each of its own size.
"""

import numpy as np
import scipy.linalg
import tensorflow as tf

from striate.components.tasks.anomaly.threshold import threshold_for
from striate.models.patch_memory import Memory, PatchMemory, image_scores

FOLDS = 5
PCA_PATCHES = 8000
WHITENING = 0.3  # 0 leaves the components as they are, and 1 gives them all the same variance
LENIENCE = 0.4  # 0 judges all distances alike, and 1 as a multiple of those between the good patches nearby
DENSITY_PATCHES = 3000  # among which a patch's neighbours are sought, to measure those distances
NEIGHBOURS = 4
MIN_SPREAD = 1e-3  # or identical patches would be infinitely strict
UNUSED = 1e30  # the offset of an empty slot, which is then never the nearest


def fit(model: PatchMemory, features: list[np.ndarray], seed: int) -> np.ndarray:
    """Returns each image's score against a memory made without it. They set the threshold, and so are around 1."""
    memory = model.memory
    memory.threshold.assign(1.0)
    scores = np.zeros(len(features))
    folds = min(FOLDS, len(features))
    for fold in range(folds):
        _fill(memory, [own for index, own in enumerate(features) if index % folds != fold], seed)
        scores[fold::folds] = [score(model, own) for own in features[fold::folds]]
    _fill(memory, features, seed)
    memory.threshold.assign(threshold := threshold_for(scores))
    return scores / threshold


def score(model: PatchMemory, features: np.ndarray) -> float:
    return float(image_scores(model.patch_scores(tf.cast(features[None], tf.float32)))[0])


def _fill(memory: Memory, features: list[np.ndarray], seed: int) -> None:
    components, slots = memory.scales.shape[0], memory.offsets.shape[0]
    patches = _sample(features, slots, np.random.default_rng(seed))
    patches -= (mean := patches.mean(0))
    sample = patches[:PCA_PATCHES]
    width = len(mean)
    variances, projection = scipy.linalg.eigh(sample.T @ sample, subset_by_index=(width - components, width - 1))
    variances = variances.clip(1e-4 * variances.max() + 1e-12)
    scales = (variances / variances.min()) ** (-WHITENING / 2)
    points = patches @ projection
    residual = np.mean(np.sum(patches**2, 1) - np.sum(points**2, 1))
    points *= scales
    spread = np.maximum(_squares_to_neighbours(points) + residual, MIN_SPREAD)
    strictness = spread**-LENIENCE
    empty = slots - len(points)
    memory.mean.assign(mean)
    memory.projection.assign(projection)
    memory.scales.assign(scales)
    memory.patches.assign(np.pad(np.vstack([-2 * strictness * points.T, strictness]), [(0, 0), (0, empty)]))
    memory.offsets.assign(np.pad(strictness * np.sum(points**2, 1), (0, empty), constant_values=UNUSED))


def _squares_to_neighbours(points: np.ndarray) -> np.ndarray:
    """Each point's mean squared distance to its nearest others. The very nearest is left out, as it may be itself."""
    others = points[:DENSITY_PATCHES]
    nearness = points @ others.T - np.sum(others**2, 1) / 2
    nearest = tf.math.top_k(nearness, min(NEIGHBOURS + 1, len(others))).values.numpy()
    return np.sum(points**2, 1) - 2 * nearest[:, 1:].mean(1)


def _sample(features: list[np.ndarray], count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` patches as float32 [N, D], about as many from each image, in a random order."""
    each = -(-count // len(features))
    by_image = [own.reshape(-1, own.shape[-1]) for own in features]
    patches = np.concatenate([own[random.permutation(len(own))[:each]] for own in by_image])
    return tf.cast(patches[random.permutation(len(patches))[:count]], tf.float32).numpy()  # NumPy's cast is slower
