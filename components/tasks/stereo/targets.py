"""A pair's ground-truth disparity at the left view's resolution, for both training and evaluation."""

import numpy as np

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.formats import stereo_pairs
from striate.configs.errors import InputError


def true_disparity(data: bytes, example: Example, size: images.Size) -> np.ndarray:
    values = stereo_pairs.disparity(data, example.files["disparity"])
    if values.shape != size[::-1]:
        raise InputError(
            f"{example.files['disparity']} is {values.shape[1]} x {values.shape[0]}, "
            f"but {example.path} is {size[0]} x {size[1]}.",
            "Give the disparity at the left view's size, and in its pixels.",
        )
    if not values.any():
        raise images.UnreadableImage(f"its disparity {example.files['disparity']} has no positive, finite value")
    return values
