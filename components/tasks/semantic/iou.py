"""Mean intersection over union, for both validation and evaluation."""

import numpy as np


def mean_iou(intersection: np.ndarray, union: np.ndarray) -> float:
    """From each class's pixel counts. Classes that are neither present nor predicted are left out."""
    is_counted = union > 0
    return float(np.mean(intersection[is_counted] / union[is_counted])) if is_counted.any() else 0.0
