"""The layers that every network is made of.

A variable's name is its key in a weights file, and follows timm's, so loading needs no table of names.
Layers take their input width up front and build at once: a network exists without being traced.
"""

from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

Activation = Callable[[tf.Tensor], tf.Tensor]
NormMode = Literal["frozen", "train", "sync"]
EPSILON = 1e-5  # PyTorch's, which timm's weights need
MOMENTUM = 0.9


def hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    # Not `x + 3`: tf2onnx takes a number added to a convolution for its bias, and crashes.
    return tf.nn.relu6(x - -3.0) * (1 / 6)


def hard_swish(x: tf.Tensor) -> tf.Tensor:
    return x * hard_sigmoid(x)


def assign_here(variable: tf.Variable, value: tf.Tensor) -> None:
    """Write this replica's copy only. Every replica computes the same value, so none needs to be sent."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


class Weighted(keras.Layer):
    """A layer whose variables stay float32 under mixed precision until it casts them itself."""

    def variable(self, key: str, shape: tuple[int, ...], initializer: Any, trainable: bool = True) -> keras.Variable:
        return self.add_weight(name=key, shape=shape, initializer=initializer, trainable=trainable, autocast=False)


class Conv(Weighted):
    """A convolution with symmetric padding, then batch norm (named by `norm`) or a bias, then an activation.

    Unless batch statistics are being learnt, the norm is folded into the kernel, which saves a pass over the
    feature map in each direction. Gradients still reach the norm's scale and offset through the fold.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        outputs: int,
        size: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        depthwise: bool = False,
        padded: bool = True,
        norm: str | None = None,
        norm_mode: NormMode = "train",
        activation: Activation | None = None,
        kernel: Any = None,
        bias: float = 0.0,
        gain: float = 1.0,
    ) -> None:
        super().__init__(name=name)
        self.stride, self.dilation, self.depthwise, self.activation = stride, dilation, depthwise, activation
        self.margin = dilation * (size // 2) if padded else 0
        self.norm_mode = norm_mode if norm else None
        spread = np.sqrt(2 / (size * size * (1 if depthwise else inputs)))
        shape = (size, size, inputs, 1 if depthwise else outputs)
        self.kernel = self.variable(f"{name}.weight", shape, kernel or keras.initializers.RandomNormal(stddev=spread))
        self.bias = self.variable(f"{norm or name}.bias", (outputs,), keras.initializers.Constant(bias))
        if norm:
            self.gain = self.variable(f"{norm}.weight", (outputs,), keras.initializers.Constant(gain))
            self.mean = self.variable(f"{norm}.running_mean", (outputs,), "zeros", trainable=False)
            self.variance = self.variable(f"{norm}.running_var", (outputs,), "ones", trainable=False)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        kernel, bias = self.kernel.value, self.bias.value
        if training and self.trainable and self.norm_mode in ("train", "sync"):
            x = self._normalise(self._convolve(x, kernel, True))
        else:
            if self.norm_mode:
                scale = self.gain.value * tf.math.rsqrt(self.variance.value + EPSILON)
                kernel, bias = kernel * (scale[:, None] if self.depthwise else scale), bias - self.mean.value * scale
            x = tf.nn.bias_add(self._convolve(x, kernel, training and self.trainable), tf.cast(bias, x.dtype))
        return self.activation(x) if self.activation else x

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor, is_learning: bool) -> tf.Tensor:
        if x.shape[0] == 1 and "CPU" in self.kernel.value.device:
            # On AVX2, oneDNN gives a batch of one to its reference kernel, which is over 100 times slower.
            return self._convolve(tf.concat([x, x], 0), kernel, is_learning)[:1]
        kernel, margin, dilation = tf.cast(kernel, x.dtype), self.margin, self.dilation
        if is_learning and kernel.shape[0] == self.stride == 1 and x.shape.is_fully_defined():
            # As a matrix product, the gradients need none of the layout changes that oneDNN's convolutions do.
            product = tf.reshape(x, (-1, x.shape[3])) @ tf.reshape(kernel, kernel.shape[2:])
            return tf.reshape(product, (*x.shape[:3], kernel.shape[3]))
        if self.depthwise and dilation > 1:  # TensorFlow's CPU kernel cannot dilate, so spread the taps out
            spread = np.eye(2 * margin + 1, dtype=np.float32)[:, ::dilation]
            kernel, dilation = tf.einsum("ai,bj,ijcm->abcm", *[tf.cast(spread, x.dtype)] * 2, kernel), 1
        # SAME pads unevenly when striding, and tf2onnx cannot convert it when dilating.
        padding = "SAME" if margin and self.stride == dilation == 1 else "VALID"
        if margin and padding == "VALID":
            x = tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]])
        strides = [1, self.stride, self.stride, 1]
        if self.depthwise:
            return tf.nn.depthwise_conv2d(x, kernel, strides, padding)
        return tf.nn.conv2d(x, kernel, strides, padding, dilations=dilation)

    def _normalise(self, x: tf.Tensor) -> tf.Tensor:
        gain, bias = self.gain.value, self.bias.value
        if self.norm_mode == "sync":
            replica, wide = tf.distribute.get_replica_context(), tf.cast(x, tf.float32)
            mean = replica.all_reduce("MEAN", tf.reduce_mean(wide, (0, 1, 2)))
            variance = replica.all_reduce("MEAN", tf.reduce_mean(tf.square(wide - mean), (0, 1, 2)))
            y = tf.cast(tf.nn.batch_normalization(wide, mean, variance, bias, gain, EPSILON), x.dtype)
            count = tf.cast(tf.reduce_prod(tf.shape(x)[:3]) * replica.num_replicas_in_sync, tf.float32)
            variance *= count / tf.maximum(count - 1, 1)  # as the fused kernel reports it
        else:  # Keras's own layer does not reach the fused kernel
            y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, gain, bias, epsilon=EPSILON)
        for running, value in ((self.mean.value, mean), (self.variance.value, variance)):
            assign_here(running, MOMENTUM * running + (1 - MOMENTUM) * value)
        return y


class Dense(Weighted):
    def __init__(
        self, name: str, inputs: int, outputs: int, *, activation: Activation | None = None, spread: float | None = None
    ) -> None:
        super().__init__(name=name)
        self.activation = activation
        initializer = keras.initializers.RandomNormal(stddev=spread or np.sqrt(2 / inputs))
        self.kernel = self.variable(f"{name}.weight", (inputs, outputs), initializer)
        self.bias = self.variable(f"{name}.bias", (outputs,), "zeros")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.nn.bias_add(tf.matmul(x, tf.cast(self.kernel.value, x.dtype)), tf.cast(self.bias.value, x.dtype))
        return self.activation(x) if self.activation else x


class Chain(keras.Layer):
    """Layers, or plain functions, applied in turn."""

    def __init__(self, *steps: Callable[[tf.Tensor], tf.Tensor]) -> None:
        super().__init__()
        self.steps = list(steps)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        for step in self.steps:
            x = step(x)  # Keras passes `training` down by itself
        return x


class Residual(keras.Layer):
    def __init__(self, body: Chain, shortcut: Conv | None = None, activation: Activation | None = None) -> None:
        super().__init__()
        self.body, self.shortcut, self.activation = body, shortcut, activation
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = self.body(x) + (self.shortcut(x) if self.shortcut else x)
        return self.activation(x) if self.activation else x


def resized_like(x: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Bilinear, in float32: XLA cannot take the gradient in any other type."""
    size = other.shape[1:3] if other.shape[1:3].is_fully_defined() else tf.shape(other)[1:3]
    return tf.cast(tf.image.resize(tf.cast(x, tf.float32), size), x.dtype)


def doubled(x: tf.Tensor, training: bool) -> tf.Tensor:
    """Nearest-neighbour upsampling. XLA has no gradient for the operator, which is the better one to export."""
    _, height, width, depth = x.shape
    if not training:
        # The version 1 operator, because tf2onnx gives the other a mode that opset 13 withdrew.
        wide = tf.compat.v1.image.resize_nearest_neighbor(tf.cast(x, tf.float32), (2 * height, 2 * width))
        return tf.cast(wide, x.dtype)
    rows = tf.reshape(tf.concat([x, x], 3), (-1, 2 * width * depth))
    return tf.reshape(tf.concat([rows, rows], 1), (-1, 2 * height, 2 * width, depth))


def global_mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, (1, 2))
