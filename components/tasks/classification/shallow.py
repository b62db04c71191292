"""Fits a head to fixed features. Scikit-learn is imported only when there is one to fit."""

import warnings

import numpy as np

from striate.models.shallow_heads import HIDDEN_UNITS, PCA_COMPONENTS

Arrays = dict[str, np.ndarray]
ABSENT_CLASS_LOGIT = -20.0  # the logit of a class that has no training image
BIAS_PENALTY = 0.01  # only keeps the bias finite for a label that all images have, or none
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

    mean, stddev = _moments(features)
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


def fit_labels(features: np.ndarray, truth: np.ndarray, shares: np.ndarray) -> Arrays:
    """A logistic regression for each column of `truth` [N, C], all solved at once.

    The images may be a sample. The biases then make up for each class's true share of the images, `shares`.
    """
    from scipy import optimize, special

    mean, stddev = _moments(features)
    points = np.pad((features - mean) / stddev, [(0, 0), (0, 1)], constant_values=1)  # the last is for the bias
    penalty = np.append(np.full(len(mean), 1 / _inverse_penalty(len(points))), BIAS_PENALTY)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(-1, truth.shape[1])
        logits = points @ kernel.astype(np.float32)
        loss = np.sum(np.logaddexp(0, logits) - truth * logits, dtype=float) + np.sum(penalty * kernel**2) / 2
        return loss, (points.T @ (special.expit(logits) - truth) + penalty * kernel).ravel()

    start = np.zeros(points.shape[1] * truth.shape[1])
    solved = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    *rows, bias = solved.x.reshape(-1, truth.shape[1])
    kernel = np.array(rows) / stddev[:, None]
    wanted, seen = (special.logit(np.clip(share, 1e-4, 1 - 1e-4)) for share in (shares, truth.mean(0)))
    return {"scores.weight": kernel, "scores.bias": bias - mean @ kernel + wanted - seen}


def _moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rarely active features are not blown up to unit variance: they would give huge weights."""
    return features.mean(0), np.sqrt(features.var(0) + 0.1 * features.var(0).mean() + 1e-12)


def _inverse_penalty(count: int) -> float:
    """Scikit-learn's C, for standardised features."""
    return 0.03 * max(1, 300 / count)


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
        fitted = LogisticRegression(C=_inverse_penalty(count), solver="newton-cg", max_iter=8, tol=1e-3)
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
