"""The layers that every network is made of.

A variable's name is its key in a weights file, and follows timm's, so loading needs no table of names.
Layers take their input width up front and build at once: a network exists without being traced.
"""

from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from striate.models import activations
from striate.models.activations import Activation
from striate.models.convolution import convolved

NormMode = Literal["frozen", "train", "sync"]
EPSILON = 1e-5  # PyTorch's, which timm's weights need
MOMENTUM = 0.9


def key_of(weight: keras.Variable) -> str:
    """A variable's key in a weights file. Those of a user's own network are given one, as their names repeat."""
    return getattr(weight, "key", weight.name)


def assign_here(variable: tf.Variable, value: tf.Tensor) -> None:
    """Write this replica's copy only. Every replica computes the same value, so none needs to be sent."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


class Weighted(keras.Layer):
    """A layer whose variables stay float32 under mixed precision until it casts them itself."""

    def variable(self, key: str, shape: tuple[int, ...], initializer: Any, trainable: bool = True) -> keras.Variable:
        return self.add_weight(name=key, shape=shape, initializer=initializer, trainable=trainable, autocast=False)


class Normalising(Weighted):
    """The batch norm of a layer that has one."""

    norm_mode: NormMode | None = None

    def add_norm(self, name: str, width: int, mode: NormMode, gain: float = 1.0, bias: float = 0.0) -> None:
        self.norm_mode = mode
        self.bias = self.variable(f"{name}.bias", (width,), keras.initializers.Constant(bias))
        self.gain = self.variable(f"{name}.weight", (width,), keras.initializers.Constant(gain))
        self.mean = self.variable(f"{name}.running_mean", (width,), "zeros", trainable=False)
        self.variance = self.variable(f"{name}.running_var", (width,), "ones", trainable=False)

    def learns_statistics(self, training: bool) -> bool:
        return training and self.trainable and self.norm_mode in ("train", "sync")

    def folded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale and offset that the norm comes to while its statistics stand still."""
        scale = self.gain.value * tf.math.rsqrt(self.variance.value + EPSILON)
        return scale, self.bias.value - self.mean.value * scale

    def normalise(self, x: tf.Tensor) -> tf.Tensor:
        """By the statistics of this batch, [B, H, W, C]."""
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


class Norm(Normalising):
    """Batch norm and an activation, for networks that put them before a convolution."""

    def __init__(self, name: str, width: int, mode: NormMode, activation: str) -> None:
        super().__init__(name=name)
        self.add_norm(name, width, mode)
        self.activation = activations.alone(activation, name, width)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.learns_statistics(training):
            x = self.normalise(x)
        else:
            statistics = (weight.value for weight in (self.gain, self.bias, self.mean, self.variance))
            x = tf.compat.v1.nn.fused_batch_norm(x, *statistics, epsilon=EPSILON, is_training=False)[0]
        return self.activation(x) if self.activation else x


class Conv(Normalising):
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
        activation: Activation | str | None = None,
        kernel: Any = None,
        bias: float | None = 0.0,
        gain: float = 1.0,
    ) -> None:
        super().__init__(name=name)
        self.stride, self.dilation, self.depthwise = stride, dilation, depthwise
        self.activation = activations.resolved(activation, name, outputs)
        self.margin = dilation * (size // 2) if padded else 0
        outputs *= activations.pieces(activation)
        spread = np.sqrt(activations.variance_gain(activation) / (size * size * (1 if depthwise else inputs)))
        shape = (size, size, inputs, outputs // inputs if depthwise else outputs)
        self.kernel = self.variable(f"{name}.weight", shape, kernel or keras.initializers.RandomNormal(stddev=spread))
        if norm:
            self.add_norm(norm, outputs, norm_mode, gain, bias or 0.0)
        elif bias is None:
            self.bias = None
        else:
            self.bias = self.variable(f"{name}.bias", (outputs,), keras.initializers.Constant(bias))
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        kernel, bias = self.kernel.value, None if self.bias is None else self.bias.value
        if self.learns_statistics(training):
            x = self.normalise(self._convolve(x, kernel, True))
        else:
            if self.norm_mode:
                scale, bias = self.folded()
                kernel = kernel * (tf.reshape(scale, kernel.shape[2:]) if self.depthwise else scale)
            x = self._convolve(x, kernel, training and self.trainable)
            x = x if bias is None else tf.nn.bias_add(x, tf.cast(bias, x.dtype))
        return self.activation(x) if self.activation else x

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor, is_learning: bool) -> tf.Tensor:
        way = {"depthwise": self.depthwise, "on_cpu": "CPU" in self.kernel.value.device, "is_learning": is_learning}
        return convolved(x, kernel, self.stride, self.dilation, self.margin, **way)


class Dense(Weighted):
    def __init__(
        self, name: str, inputs: int, outputs: int, *, activation: str | None = None, spread: float | None = None
    ) -> None:
        super().__init__(name=name)
        self.activation = activations.resolved(activation, name, outputs)
        outputs *= activations.pieces(activation)
        spread = spread or np.sqrt(activations.variance_gain(activation) / inputs)
        initializer = keras.initializers.RandomNormal(stddev=spread)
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


def halved(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 2, 2, "SAME")


def overlapping_pool(x: tf.Tensor) -> tf.Tensor:
    """3 x 3, halving. Zeros never win over what a ReLU gives, so they serve as padding."""
    return tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")


def on_grid(x: tf.Tensor, rows: int, columns: int) -> tf.Tensor:
    """Averages a map of any static size onto so many cells, as PyTorch's adaptive pooling does."""
    for axis, cells in ((1, rows), (2, columns)):
        if (side := x.shape[axis]) != cells:
            edges, places = np.arange(cells + 1) * side / cells, np.arange(side)[:, None]
            covers = (places >= np.floor(edges[:-1])) & (places < np.ceil(edges[1:]))
            last, shape = tf.experimental.numpy.swapaxes(x, axis, 3), [-1, *x.shape[1:]]
            shape[axis], shape[3] = shape[3], cells
            averaged = tf.reshape(last, (-1, side)) @ tf.cast((covers / covers.sum(0)).astype(np.float32), x.dtype)
            x = tf.experimental.numpy.swapaxes(tf.reshape(averaged, shape), axis, 3)
    return x


def sides_of(x: tf.Tensor) -> list:
    """Its shape: numbers where they are known, and tensors elsewhere."""
    return [side or tf.shape(x)[axis] for axis, side in enumerate(x.shape)]


def flattened(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, (-1, x.shape[1:].num_elements()))


def global_mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, (1, 2))
