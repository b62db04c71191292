"""Average precision and AUROC, as scikit-learn defines them, for scores that are sorted once and weighed many times."""

from collections.abc import Callable

import numpy as np


class Ranking:
    """Each method takes `counts`, how many times each example counts, as a bootstrap draws them."""

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray) -> None:
        self.is_positive = is_positive
        self._ranks = np.unique(-scores, return_inverse=True)[1]  # equal scores share one

    def _by_rank(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positives and the negatives at each score, from the highest down."""
        return np.bincount(self._ranks, counts * self.is_positive), np.bincount(self._ranks, counts * ~self.is_positive)

    def curve(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The recall and the precision as the threshold falls."""
        hits, false_alarms = (np.cumsum(values) for values in self._by_rank(counts))
        return hits / hits[-1], hits / np.maximum(hits + false_alarms, 1e-12)

    def auroc(self, counts: np.ndarray) -> float:
        """By the Mann-Whitney statistic. It is 0.5 without both positives and negatives."""
        positives, negatives = self._by_rank(counts)
        pairs = positives.sum() * negatives.sum()
        return float(negatives @ (np.cumsum(positives) - positives / 2) / pairs) if pairs else 0.5


def average_precisions(truth: np.ndarray, scores: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """For tables [N, C], a function from `counts` [N] to each class's AP, which is NaN without a positive.

    AP is the mean over the positives of the precision at each one's score. All classes are computed at once, since a
    bootstrap over a thousand of them would otherwise take a minute.
    """
    order = np.argsort(-scores.T, axis=1)
    falling = np.take_along_axis(-scores.T, order, 1)
    is_positive = np.take_along_axis(truth.T, order, 1)
    classes, places = np.nonzero(is_positive)
    last_ties = np.array([np.searchsorted(row, row, "right") - 1 for row in falling]).reshape(order.shape)[is_positive]
    # Positions in the list of all positives: where each one's class starts, and where its ties end.
    starts = np.searchsorted(classes, classes)
    ends = starts + is_positive.cumsum(1)[classes, last_ties]

    def by_class(counts: np.ndarray) -> np.ndarray:
        ranked = counts.astype(np.int32)[order]
        weights = ranked[classes, places]
        hits = np.append(0, np.cumsum(weights))
        precision = (hits[ends] - hits[starts]) / np.maximum(ranked.cumsum(1, np.int32)[classes, last_ties], 1)
        totals = np.bincount(classes, weights, len(order))
        return np.bincount(classes, weights * precision, len(order)) / np.where(totals, totals, np.nan)

    return by_class


def mean_ap(by_class: np.ndarray) -> float:
    """Over the classes that have a positive, or 0 if none has."""
    return 0.0 if np.isnan(by_class).all() else float(np.nanmean(by_class))
