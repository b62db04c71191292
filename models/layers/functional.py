"""Pooling, upsampling and reshaping. None of it has weights."""

import numpy as np
import tensorflow as tf


def resize_like(x: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Bilinear, in float32: XLA cannot take the gradient in any other type."""
    size = other.shape[1:3] if other.shape[1:3].is_fully_defined() else tf.shape(other)[1:3]
    return tf.cast(tf.image.resize(tf.cast(x, tf.float32), size), x.dtype)


def upsample2x(x: tf.Tensor, training: bool) -> tf.Tensor:
    """Nearest-neighbour upsampling. The resize op exports better, but XLA has no gradient for it."""
    _, height, width, depth = x.shape
    if not training:
        # The version 1 operator, because tf2onnx gives the other a mode that opset 13 withdrew.
        upsampled = tf.compat.v1.image.resize_nearest_neighbor(tf.cast(x, tf.float32), (2 * height, 2 * width))
        return tf.cast(upsampled, x.dtype)
    rows = tf.reshape(tf.concat([x, x], 3), (-1, 2 * width * depth))
    return tf.reshape(tf.concat([rows, rows], 1), (-1, 2 * height, 2 * width, depth))


def max_pool(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 2, 2, "SAME")


def max_pool_3x3(x: tf.Tensor) -> tf.Tensor:
    """3 x 3 max pooling with stride 2. Zero padding is safe, since inputs come from a ReLU and are not negative."""
    return tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")


def adaptive_avg_pool(x: tf.Tensor, rows: int, columns: int) -> tf.Tensor:
    """Averages a map of any static size to `rows` x `columns`, as PyTorch's adaptive pooling does."""
    for axis, cells in ((1, rows), (2, columns)):
        if (side := x.shape[axis]) != cells:
            edges = np.arange(cells + 1) * side / cells
            places = np.arange(side)[:, None]
            covers = (places >= np.floor(edges[:-1])) & (places < np.ceil(edges[1:]))
            last = tf.experimental.numpy.swapaxes(x, axis, 3)
            shape = [-1, *x.shape[1:]]
            shape[axis] = shape[3]
            shape[3] = cells
            averaged = tf.reshape(last, (-1, side)) @ tf.cast((covers / covers.sum(0)).astype(np.float32), x.dtype)
            x = tf.experimental.numpy.swapaxes(tf.reshape(averaged, shape), axis, 3)
    return x


def shape_of(x: tf.Tensor) -> list:
    """The shape, with ints for static dimensions and tensors for dynamic ones."""
    return [side or tf.shape(x)[axis] for axis, side in enumerate(x.shape)]


def flatten(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, (-1, x.shape[1:].num_elements()))


def global_avg_pool(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, (1, 2))
