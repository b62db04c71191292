"""A 2D convolution that picks the fastest implementation for its shape and device. All give the same result.

B batch, H W input cells, h w output cells, K the kernel's side, C input channels, O output channels.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from striate.models.layers.custom_gradient import with_gradient

MIN_PATCH_DEPTH = 32  # with fewer channels, im2col costs more than it saves
MAX_PATCH_NUMBERS = 2**25


def conv2d(
    x: tf.Tensor,
    kernel: tf.Tensor,
    stride: int = 1,
    dilation: int = 1,
    padding: int = 0,
    *,
    depthwise: bool = False,
    on_cpu: bool = True,
    is_learning: bool = False,
) -> tf.Tensor:
    """Convolves [B, H, W, C] with `padding` zeros on every side. `padding` is 0, or the amount that keeps the size."""
    if x.shape[0] == 1 and on_cpu:
        # On AVX2, oneDNN gives a batch of one to its reference kernel, which is over 100 times slower.
        pair = tf.concat([x, x], 0)
        return conv2d(pair, kernel, stride, dilation, padding, depthwise=depthwise, is_learning=is_learning)[:1]
    kernel = tf.cast(tf.convert_to_tensor(kernel), x.dtype)
    size = kernel.shape[0]
    is_dense = is_learning and not depthwise and x.shape.is_fully_defined()
    if is_dense and size == stride == 1:
        # As a matrix product, the gradients need none of the layout changes that oneDNN's convolutions do.
        product = tf.reshape(x, (-1, x.shape[3])) @ tf.reshape(kernel, kernel.shape[2:])
        return tf.reshape(product, (*x.shape[:3], kernel.shape[3]))
    if depthwise and dilation > 1:  # TensorFlow's CPU kernel cannot dilate, so insert zeros in the kernel
        dilate = np.eye(2 * padding + 1, dtype=np.float32)[:, ::dilation]
        kernel = tf.einsum("ai,bj,ijcm->abcm", *[tf.cast(dilate, x.dtype)] * 2, kernel)
        dilation = 1
    # SAME pads unevenly when striding, and tf2onnx cannot convert it when dilating.
    if padding and not stride == dilation == 1:
        x = _zero_pad(x, padding)
        padding = 0
    options: dict[str, Any] = {"strides": [1, stride, stride, 1], "padding": "SAME" if padding else "VALID"}
    if depthwise:
        return tf.nn.depthwise_conv2d(x, kernel, **options)
    options["dilations"] = [1, dilation, dilation, 1]
    is_wide = is_dense and on_cpu and x.dtype == tf.float32 and x.shape[3] >= MIN_PATCH_DEPTH
    if not is_wide or x.shape.num_elements() * (size / stride) ** 2 > MAX_PATCH_NUMBERS:
        return tf.nn.conv2d(x, kernel, **options)

    def patch_gradients(x: tf.Tensor, kernel: tf.Tensor, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Computes the kernel gradient by im2col and one matmul. oneDNN's takes up to twice as long."""
        patches = _patches(_zero_pad(x, padding), size, stride, dilation)
        d_kernel = tf.matmul(patches, tf.reshape(dy, (-1, kernel.shape[3])), transpose_a=True)
        d_input = tf.compat.v1.nn.conv2d_backprop_input(x.shape, kernel, dy, **options)
        return d_input, tf.reshape(d_kernel, kernel.shape)

    return with_gradient(functools.partial(tf.nn.conv2d, **options), patch_gradients)(x, kernel)


def _zero_pad(x: tf.Tensor, padding: int) -> tf.Tensor:
    return tf.pad(x, [[0, 0], [padding, padding], [padding, padding], [0, 0]]) if padding else x


def _patches(x: tf.Tensor, size: int, stride: int, dilation: int) -> tf.Tensor:
    """im2col: the input patch of each output cell, as [B h w, K K C]."""
    count, height, width, depth = x.shape
    offsets = dilation * np.arange(size, dtype=np.int32)
    rows, columns = (np.arange(0, n - offsets[-1], stride, dtype=np.int32)[:, None] + offsets for n in (height, width))
    cells = rows[:, None, :, None] * width + columns[None, :, None, :]
    return tf.reshape(tf.gather(tf.reshape(x, (count, -1, depth)), cells.ravel(), axis=1), (-1, size * size * depth))
