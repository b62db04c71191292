"""The fully connected layer."""

import keras
import numpy as np
import tensorflow as tf

from striate.models.layers import activations
from striate.models.layers.variables import WeightedLayer


class Dense(WeightedLayer):
    def __init__(
        self, name: str, inputs: int, outputs: int, *, activation: str | None = None, stddev: float | None = None
    ) -> None:
        super().__init__(name=name)
        self.activation = activations.resolve(activation, name, outputs)
        outputs *= activations.outputs_per_unit(activation)
        stddev = stddev or np.sqrt(activations.he_gain(activation) / inputs)
        initializer = keras.initializers.RandomNormal(stddev=stddev)
        self.kernel = self.variable(f"{name}.weight", (inputs, outputs), initializer)
        self.bias = self.variable(f"{name}.bias", (outputs,), "zeros")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.nn.bias_add(tf.matmul(x, tf.cast(self.kernel.value, x.dtype)), tf.cast(self.bias.value, x.dtype))
        return self.activation(x) if self.activation else x
