"""Weights that make rare classes count for more in a loss."""

from collections.abc import Sequence

import numpy as np

MIN_SHARE = 1e-4  # rarer classes weigh no more than this one would


def class_weights(shares: Sequence[float] | np.ndarray, power: float) -> np.ndarray:
    """Each class's share of the training data to the minus `power`, scaled so that the mean example weighs 1.

    Even shares give every class the weight 1, whatever the power. A class with no share gets 0.
    """
    shares = np.array(shares, np.float32)
    weights = np.where(shares > 0, np.maximum(shares, MIN_SHARE) ** -power, 0)
    return (weights / max(weights @ shares, 1e-9)).astype(np.float32)
