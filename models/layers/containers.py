"""Layers that are made of other layers.

They have fixed names. Keras would number them by how many the process has made, and TensorFlow's graph optimiser orders
the terms of a sum by name, so the rounding of gradients would depend on what ran before.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from striate.models.layers.activations import Activation
from striate.models.layers.conv2d import Conv


class Sequential(keras.Layer):
    """Layers, or plain functions, applied in turn."""

    def __init__(self, *steps: Callable[[tf.Tensor], tf.Tensor]) -> None:
        super().__init__(name="chain")
        self.layers = list(steps)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        for step in self.layers:
            x = step(x)  # Keras passes `training` down by itself
        return x


class Residual(keras.Layer):
    def __init__(self, body: Sequential, shortcut: Conv | None = None, activation: Activation | None = None) -> None:
        super().__init__(name="residual")
        self.body = body
        self.shortcut = shortcut
        self.activation = activation
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = self.body(x) + (self.shortcut(x) if self.shortcut else x)
        return self.activation(x) if self.activation else x
