"""Prints a digest of the weights of a user's own network, built under a fixed seed.

usage: python -m striate.models.backbones.weights_probe MODULE FUNCTION
"""

import contextlib
import hashlib
import importlib
import sys

import keras
import numpy as np

from striate.models.backbones.custom import PROBE_SIDE

if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    network = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])()
    if not network.built:
        with contextlib.suppress(ValueError):  # it wants another size
            network(np.zeros((1, PROBE_SIDE, PROBE_SIDE, 3), np.float32))
    hashed = hashlib.sha256()
    for weight in network.weights:
        hashed.update(weight.numpy().tobytes())
    print(f"\n{hashed.hexdigest()[:32]}")
