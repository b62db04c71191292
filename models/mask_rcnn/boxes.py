"""Box arithmetic, always in float32."""

import math

import numpy as np
import tensorflow as tf

MAX_LOG_GROWTH = math.log(1000 / 16)
TINY = 1e-3  # padding has no size, and NaN times a zero mask is still NaN


def sizes(boxes: tf.Tensor) -> tf.Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def areas(boxes: tf.Tensor) -> tf.Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """[..., N, M] of [..., N, 4] and [..., M, 4]."""
    rows = tf.unstack(first[..., None, :], 4, axis=-1)
    columns = tf.unstack(second[..., None, :, :], 4, axis=-1)
    height, width = (tf.minimum(rows[i + 2], columns[i + 2]) - tf.maximum(rows[i], columns[i]) for i in (0, 1))
    return tf.nn.relu(height) * tf.nn.relu(width)


def pairwise_iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    intersection = intersections(first, second)
    return intersection / tf.maximum(areas(first)[..., None] + areas(second)[..., None, :] - intersection, TINY**2)


def encode(boxes: tf.Tensor, references: tf.Tensor, weights: tuple[float, ...]) -> tf.Tensor:
    """Box deltas: the centre offset in units of the reference's size, and the log size ratio."""
    size = tf.maximum(sizes(boxes), TINY)
    base = tf.maximum(sizes(references), TINY)
    shift = (boxes[..., :2] + size / 2 - references[..., :2] - base / 2) / base
    return tf.concat([shift, tf.math.log(size / base)], -1) * np.array(weights, np.float32)


def decode(deltas: tf.Tensor, references: tf.Tensor, weights: tuple[float, ...]) -> tf.Tensor:
    deltas = deltas / np.array(weights, np.float32)
    base = sizes(references)
    centre = references[..., :2] + base * (0.5 + deltas[..., :2])
    half = 0.5 * base * tf.exp(tf.minimum(deltas[..., 2:], MAX_LOG_GROWTH))
    return tf.concat([centre - half, centre + half], -1)


def clip(boxes: tf.Tensor, size: tf.Tensor | tuple[int, int]) -> tf.Tensor:
    limit = tf.cast(size, tf.float32)
    return tf.minimum(tf.maximum(boxes, 0.0), tf.concat([limit, limit], -1))
