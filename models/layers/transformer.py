"""The layers of a vision transformer.

B batch, N tokens of an image, D width, h w rows and columns of patches. Inside a block, tokens are rows: [B N, D].
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.layers.convolution import conv2d
from striate.models.layers.dense import Dense
from striate.models.layers.functional import shape_of
from striate.models.layers.variables import WeightedLayer

EPSILON = 1e-6
HEAD_WIDTH = 64
INITIAL_STDDEV = 0.02


class LayerNorm(WeightedLayer):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(name=name)
        self.gamma = self.variable(f"{name}.weight", (width,), "ones")
        self.bias = self.variable(f"{name}.bias", (width,), "zeros")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """The statistics are float32 in any precision. The exporter fuses these operators into one."""
        centred = tf.cast(x, tf.float32)
        centred -= tf.reduce_mean(centred, -1, keepdims=True)
        normalised = centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + EPSILON)
        return tf.cast(normalised, x.dtype) * tf.cast(self.gamma.value, x.dtype) + tf.cast(self.bias.value, x.dtype)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """The exact GELU, in the form that oneDNN fuses into the product before it. `tf.nn.gelu` has no ONNX form."""
    return 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5))


class Block(WeightedLayer):
    """Self-attention and an MLP, each with a norm before it and a learnt scale after it (LayerScale)."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__(name=name)
        self.width = width
        self.norm1 = LayerNorm(f"{name}.norm1", width)
        self.qkv = Dense(f"{name}.attn.qkv", width, 3 * width, stddev=INITIAL_STDDEV)
        self.proj = Dense(f"{name}.attn.proj", width, width, stddev=INITIAL_STDDEV)
        self.scale1 = self.variable(f"{name}.ls1.gamma", (width,), "ones")
        self.norm2 = LayerNorm(f"{name}.norm2", width)
        self.fc1 = Dense(f"{name}.mlp.fc1", width, 4 * width, stddev=INITIAL_STDDEV)
        self.fc2 = Dense(f"{name}.mlp.fc2", 4 * width, width, stddev=INITIAL_STDDEV)
        self.scale2 = self.variable(f"{name}.ls2.gamma", (width,), "ones")
        self.built = True

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """[B, N, D] to the same."""
        count = shape_of(tokens)[1]
        x = tf.reshape(tokens, (-1, self.width))
        x += self.proj(self._attend(self.qkv(self.norm1(x)), count)) * tf.cast(self.scale1.value, x.dtype)
        x += self.fc2(gelu(self.fc1(self.norm2(x)))) * tf.cast(self.scale2.value, x.dtype)
        return tf.reshape(x, (-1, count, self.width))

    def _attend(self, qkv: tf.Tensor, count: Any) -> tf.Tensor:
        heads = self.width // HEAD_WIDTH
        by_head = tf.transpose(tf.reshape(qkv, (-1, count, 3 * heads, HEAD_WIDTH)), (0, 2, 1, 3))
        queries, keys, values = tf.split(by_head, 3, axis=1)
        attention = tf.nn.softmax(tf.matmul(queries * HEAD_WIDTH**-0.5, keys, transpose_b=True))
        return tf.reshape(tf.transpose(attention @ values, (0, 2, 1, 3)), (-1, self.width))


class PatchEmbedding(WeightedLayer):
    """Projects each square of `stride` pixels, as if it had first been resized to the kernel's `patch` pixels."""

    def __init__(self, name: str, width: int, patch: int, stride: int) -> None:
        super().__init__(name=name)
        self.stride = stride
        initializer = keras.initializers.RandomNormal(stddev=INITIAL_STDDEV)
        self.kernel = self.variable(f"{name}.weight", (patch, patch, 3, width), initializer)
        self.bias = self.variable(f"{name}.bias", (width,), "zeros")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """[B, h, w, D]."""
        kernel = tf.cast(self.kernel.value, tf.float32)
        patch = kernel.shape[0]
        if self.stride != patch:  # resizing is linear, so it folds into the kernel
            kernel = _mix_rows_and_columns(kernel, *[tf.transpose(bicubic_weights(self.stride, patch))] * 2)
        x = conv2d(x, kernel, self.stride, on_cpu="CPU" in self.kernel.value.device)
        return tf.nn.bias_add(x, tf.cast(self.bias.value, x.dtype))


def resample_grid(grid: tf.Tensor, rows: Any, columns: Any) -> tf.Tensor:
    """Resizes a float32 square [S, S, D] to [rows, columns, D], which may be known only at run time."""
    side = grid.shape[0]
    return _mix_rows_and_columns(grid, bicubic_weights(side, rows), bicubic_weights(side, columns))


def bicubic_weights(source: int, target: Any) -> tf.Tensor:
    """The matrix [target, source] of antialiased bicubic resampling, as Pillow and PyTorch compute it."""
    step = source / tf.cast(target, tf.float32)
    centres = (tf.cast(tf.range(target), tf.float32) + 0.5) * step
    distance = tf.abs(np.arange(source, dtype=np.float32) + 0.5 - centres[:, None]) / tf.maximum(step, 1)
    # Keys's kernel with a = -0.5. Each piece is zero at the ends of its interval, so clipping selects it.
    near = tf.minimum(distance, 1)
    far = tf.clip_by_value(distance, 1, 2)
    weights = (1.5 * near - 2.5) * near * near + 1 - 0.5 * (far - 1) * (far - 2) * (far - 2)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _mix_rows_and_columns(x: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Applies the matrix `rows` along the first axis of `x`, and `columns` along the second."""
    height, width, *rest = x.shape
    x = columns @ tf.reshape(rows @ tf.reshape(x, (height, -1)), (-1, width, int(np.prod(rest))))
    return tf.reshape(x, (*shape_of(x)[:2], *rest))
