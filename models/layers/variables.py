"""How layers name and write their variables.

A variable's name is its key in a weights file, and follows timm's, so loading needs no table of names.
Layers take their input width up front and build at once: a network exists without being traced.
"""

from typing import Any

import keras
import tensorflow as tf


def key_of(weight: keras.Variable) -> str:
    """A variable's key in a weights file. A custom backbone's variables get explicit keys, as their names repeat."""
    return getattr(weight, "key", weight.name)


def assign_here(variable: tf.Variable, value: tf.Tensor) -> None:
    """Write this replica's copy only. Every replica computes the same value, so none needs to be sent."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


class WeightedLayer(keras.Layer):
    """A layer whose variables stay float32 under mixed precision until it casts them itself."""

    def variable(self, key: str, shape: tuple[int, ...], initializer: Any, trainable: bool = True) -> keras.Variable:
        dtype = self.variable_dtype if len(shape) > 1 else "float32"  # even under a policy of pure bfloat16
        return self.add_weight(shape, initializer, dtype, trainable=trainable, autocast=False, name=key)
