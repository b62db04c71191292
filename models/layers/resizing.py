"""Resizing and padding of batches whose size is known only at run time. Sizes are (height, width)."""

import numpy as np
import tensorflow as tf


def resample(pixels: tf.Tensor, size: tf.Tensor | tuple[int, int], scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """Antialiased bilinear sampling onto a canvas of `size`: canvas = source * scale + shift."""
    return tf.raw_ops.ScaleAndTranslate(
        images=pixels, size=size, scale=scale, translation=shift, kernel_type="triangle"
    )


def resize(pixels: tf.Tensor, size: tf.Tensor | tuple[int, int]) -> tf.Tensor:
    """Antialiased and bilinear, [B, H, W, 3] to float. The exporter turns this into ONNX's own Resize."""
    scale = tf.cast(size, tf.float32) / tf.cast(tf.shape(pixels)[1:3], tf.float32)
    resized = resample(pixels, size, scale, np.zeros(2, np.float32))
    return tf.ensure_shape(resized, (None, *(size if isinstance(size, tuple) else (None, None)), 3))


def shrink_to_side(size: tf.Tensor, side: int | tf.Tensor) -> tf.Tensor:
    """The size, shrunk if need be so that its longer side is at most `side`."""
    longest = tf.maximum(tf.reduce_max(size), side)
    return tf.maximum((size * side + longest // 2) // longest, 1)


def pad_to_multiple(pixels: tf.Tensor, multiple: int, left: int = 0) -> tf.Tensor:
    """Float [B, H, W, 3], zero-padded below and to the right up to a multiple, and by `left` columns on the left."""
    size = pixels.shape[1:3]
    size = np.array(size) if size.is_fully_defined() else tf.shape(pixels)[1:3]  # a static size stays static
    padding = (multiple - size % multiple) % multiple
    return tf.pad(tf.cast(pixels, tf.float32), [[0, 0], [0, padding[0]], [left, padding[1]], [0, 0]])


def resize_nearest(values: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Resizes [B, h, w] to the image's size by nearest neighbour."""
    size = tf.shape(image)[1:3]
    small = tf.shape(values)[1:3]
    rows, columns = ((2 * tf.range(size[axis]) + 1) * small[axis] // (2 * size[axis]) for axis in (0, 1))
    return tf.gather(tf.gather(values, columns, axis=2), rows, axis=1)


def fit_size(size: tf.Tensor, canvas: tuple[int, int]) -> tf.Tensor:
    """The float size, in whole pixels, at which an image just fits the canvas with its aspect ratio kept."""
    scale = tf.reduce_min(np.array(canvas, np.float32) / size)
    return tf.maximum(tf.floor(size * scale + 0.4999), 1.0)
