"""Fits the weights of a `ShallowHead` with scikit-learn, which is imported only when there is one to fit."""

import warnings

import numpy as np

from striate.models.shallow_heads import HIDDEN_UNITS, PCA_COMPONENTS

Arrays = dict[str, np.ndarray]
ABSENT_CLASS_LOGIT = -20.0  # the logit of a class that has no training image
TEMPLATE_SHARPNESS = 20.0  # logits for a correlation of 1


def fit(
    kind: str,
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    slots: int,
    seed: int,
    weights: np.ndarray | None = None,
) -> Arrays:
    """`features` are [N, D]. `knn` stores them in `slots` slots, of which those past N stay empty.

    `weights` [N] are the examples' weights in a `softmax` head's loss.
    """
    if kind == "template":
        return _templates(features, labels, classes)
    if kind == "knn":
        return _neighbours(features, labels, slots, seed)
    from sklearn.exceptions import ConvergenceWarning

    # Rarely active features are not blown up to unit variance: they would give huge weights.
    mean = features.mean(0)
    stddev = np.sqrt(features.var(0) + 0.1 * features.var(0).mean() + 1e-12)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kernels, biases = _layers(kind, (features - mean) / stddev, labels, seed, weights)
    # Fold the standardisation into the first layer.
    biases[0] = biases[0] - (mean / stddev) @ kernels[0]
    kernels[0] = kernels[0] / stddev[:, None]
    kernel = kernels[-1]
    bias = biases[-1]
    if kernel.shape[1] == 1:  # two classes are fitted as one logit
        kernel = kernel * [-0.5, 0.5]
        bias = bias * [-0.5, 0.5]
    one_hot = np.eye(classes)[np.unique(labels)]
    scores = {
        "scores.weight": kernel @ one_hot,
        "scores.bias": bias @ one_hot + ABSENT_CLASS_LOGIT * (1 - one_hot.sum(0)),
    }
    return scores | {"hidden.weight": kernels[0], "hidden.bias": biases[0]}


def _layers(
    kind: str, points: np.ndarray, labels: np.ndarray, seed: int, weights: np.ndarray | None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    from sklearn.linear_model import LogisticRegression, SGDClassifier

    count, width = points.shape
    if kind == "mlp":
        from sklearn.neural_network import MLPClassifier

        # A roughly constant compute budget, so that a small problem gets enough epochs to converge.
        epochs = int(np.clip(1e8 / (count * width), 15, 500))
        rate = min(0.02, 0.05 / np.sqrt(width))
        fitted = MLPClassifier([HIDDEN_UNITS], alpha=1e-3, learning_rate_init=rate, max_iter=epochs, random_state=seed)
        fitted.fit(points, labels)
        return fitted.coefs_, fitted.intercepts_
    if kind == "hinge":
        fitted = SGDClassifier("hinge", alpha=0.01, max_iter=15, random_state=seed, n_jobs=-1).fit(points, labels)
    else:
        # With many classes, L-BFGS spends longer on its own bookkeeping than on the data.
        fitted = LogisticRegression(C=0.03 * max(1, 300 / count), solver="newton-cg", max_iter=8, tol=1e-3)
        fitted.fit(points, labels, weights)
    return [fitted.coef_.T], [fitted.intercept_]


def _neighbours(features: np.ndarray, labels: np.ndarray, slots: int, seed: int) -> Arrays:
    """Distances are Euclidean, along the leading principal components. |x - p|^2 ranks as |p|^2 / 2 - x.p does."""
    from sklearn.decomposition import PCA

    width = min(PCA_COMPONENTS, features.shape[1])
    empty = slots - len(labels)
    components = PCA(min(width, len(labels)), svd_solver="randomized", random_state=seed).fit(features).components_
    projection = np.pad(components.T, [(0, 0), (0, width - len(components))])
    points = (features - features.mean(0)) @ projection
    return {
        "hidden.weight": projection,
        "hidden.bias": -features.mean(0) @ projection,
        "scores.weight": np.pad(points.T, [(0, 0), (0, empty)]),
        "scores.bias": np.pad(-np.sum(points**2, 1) / 2, (0, empty), constant_values=-1e30),
        "labels": np.pad(labels, (0, empty), constant_values=-1),
    }


def _templates(features: np.ndarray, labels: np.ndarray, classes: int) -> Arrays:
    members = labels[:, None] == np.arange(classes)
    sums = features.T @ members.astype(np.float32)
    sums -= sums.mean(0)
    is_absent = ~members.any(0)
    return {
        "scores.weight": TEMPLATE_SHARPNESS * sums / np.linalg.norm(sums, axis=0).clip(1e-12),
        "scores.bias": 2
        * ABSENT_CLASS_LOGIT
        * is_absent,  # a mask: classes without training images get a very low logit
    }
