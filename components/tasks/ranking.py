"""Average precision and AUROC, as scikit-learn defines them, for scores that are sorted once and weighed many times."""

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

    def average_precision(self, counts: np.ndarray) -> float:
        """Without interpolation. There must be a positive."""
        recall, precision = self.curve(counts)
        return float(np.diff(recall, prepend=0) @ precision)

    def auroc(self, counts: np.ndarray) -> float:
        """By the Mann-Whitney statistic. It is 0.5 without both positives and negatives."""
        positives, negatives = self._by_rank(counts)
        pairs = positives.sum() * negatives.sum()
        return float(negatives @ (np.cumsum(positives) - positives / 2) / pairs) if pairs else 0.5
