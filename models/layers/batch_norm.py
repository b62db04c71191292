"""Batch normalisation on TensorFlow's fused kernel."""

from typing import Literal

import keras
import tensorflow as tf

from striate.models.layers import activations
from striate.models.layers.variables import WeightedLayer, assign_here

NormMode = Literal["frozen", "train", "sync"]
EPSILON = 1e-5  # PyTorch's, which timm's weights need
MOMENTUM = 0.9


class BatchNormLayer(WeightedLayer):
    """A base class for layers that may include batch norm."""

    norm_mode: NormMode | None = None

    def add_norm(self, name: str, width: int, mode: NormMode, gamma: float = 1.0, bias: float = 0.0) -> None:
        self.norm_mode = mode
        self.bias = self.variable(f"{name}.bias", (width,), keras.initializers.Constant(bias))
        self.gamma = self.variable(f"{name}.weight", (width,), keras.initializers.Constant(gamma))
        self.mean = self.variable(f"{name}.running_mean", (width,), "zeros", trainable=False)
        self.variance = self.variable(f"{name}.running_var", (width,), "ones", trainable=False)

    def uses_batch_statistics(self, training: bool) -> bool:
        return training and self.trainable and self.norm_mode in ("train", "sync")

    def fold_norm(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale and offset that the norm reduces to with its running statistics."""
        scale = self.gamma.value * tf.math.rsqrt(self.variance.value + EPSILON)
        return scale, self.bias.value - self.mean.value * scale

    def normalise(self, x: tf.Tensor) -> tf.Tensor:
        """Normalises [B, H, W, C] with batch statistics, and updates the running ones."""
        gamma = self.gamma.value
        bias = self.bias.value
        if self.norm_mode == "sync":
            replica = tf.distribute.get_replica_context()
            x_float32 = tf.cast(x, tf.float32)
            mean = replica.all_reduce("MEAN", tf.reduce_mean(x_float32, (0, 1, 2)))
            variance = replica.all_reduce("MEAN", tf.reduce_mean(tf.square(x_float32 - mean), (0, 1, 2)))
            y = tf.cast(tf.nn.batch_normalization(x_float32, mean, variance, bias, gamma, EPSILON), x.dtype)
            count = tf.cast(tf.reduce_prod(tf.shape(x)[:3]) * replica.num_replicas_in_sync, tf.float32)
            variance *= count / tf.maximum(count - 1, 1)  # Bessel's correction, as in the fused kernel
        else:  # Keras's own layer does not use the fused kernel
            y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, gamma, bias, epsilon=EPSILON)
        for running, value in ((self.mean.value, mean), (self.variance.value, variance)):
            assign_here(running, MOMENTUM * running + (1 - MOMENTUM) * value)
        return y


class BatchNorm(BatchNormLayer):
    """Batch norm and an activation, for networks that put them before a convolution."""

    def __init__(self, name: str, width: int, mode: NormMode, activation: str) -> None:
        super().__init__(name=name)
        self.add_norm(name, width, mode)
        self.activation = activations.standalone(activation, name, width)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.uses_batch_statistics(training):
            x = self.normalise(x)
        else:
            statistics = (weight.value for weight in (self.gamma, self.bias, self.mean, self.variance))
            x = tf.compat.v1.nn.fused_batch_norm(x, *statistics, epsilon=EPSILON, is_training=False)[0]
        return self.activation(x) if self.activation else x
