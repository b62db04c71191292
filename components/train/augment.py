"""Geometric and colour augmentation. Each transform is a stateless function of its seed.

Coordinates are continuous, with pixel centres at i + 0.5, and pairs are (y, x).
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from striate.components.data.colour import LUMA, ColourStats
from striate.components.data.flip_pairs import flipped_classes
from striate.configs.schema import Augment
from striate.models.layers.resizing import resample


class View(NamedTuple):
    """Places an image on a canvas: canvas = source * scale + shift, then a horizontal flip if `flip`."""

    canvas: tuple[int, int]  # `image` also takes a tensor
    scale: tf.Tensor
    shift: tf.Tensor
    flip: tf.Tensor | bool = False

    def image(self, pixels: tf.Tensor) -> tf.Tensor:
        """Float [*canvas, 3], antialiased, and black where the source does not reach."""
        placed = resample(pixels[None], self.canvas, self.scale, self.shift)[0]
        placed = tf.ensure_shape(placed, (*(self.canvas if isinstance(self.canvas, tuple) else (None, None)), 3))
        return placed if self.flip is False else tf.cond(self.flip, lambda: tf.reverse(placed, [1]), lambda: placed)

    def labels(self, mask: tf.Tensor, outside: int) -> tf.Tensor:
        """A class map [H, W], placed exactly as `image` places its photo, by nearest neighbour."""
        is_inside = []
        for axis, length in enumerate(self.canvas):
            centres = np.arange(length, dtype=np.float32) + 0.5
            centres = tf.where(self.flip, length - centres, centres) if axis else centres
            index = tf.cast(tf.floor((centres - self.shift[axis]) / self.scale[axis]), tf.int32)
            last = tf.shape(mask)[axis] - 1
            mask = tf.gather(mask, tf.clip_by_value(index, 0, last), axis=axis)
            is_inside.append((index >= 0) & (index <= last))
        return tf.ensure_shape(
            tf.where(is_inside[0][:, None] & is_inside[1], mask, tf.cast(outside, mask.dtype)), self.canvas
        )

    def boxes(self, boxes: tf.Tensor) -> tf.Tensor:
        """[N, 4] as y1, x1, y2, x2. They may reach beyond the canvas."""
        top, left, bottom, right = tf.unstack(boxes * tf.tile(self.scale, [2]) + tf.tile(self.shift, [2]), 4, axis=1)
        flipped = tf.stack([top, self.canvas[1] - right, bottom, self.canvas[1] - left], 1)
        return tf.where(self.flip, flipped, tf.stack([top, left, bottom, right], 1))


def decode_image(encoded: tf.Tensor) -> tf.Tensor:
    """This operator reads PNG too. Its default, fast DCT would differ from Pillow's, which serving uses."""
    return tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")


def size_of(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.shape(pixels)[:2], tf.float32)


def random_view(
    source: tf.Tensor, scale: tf.Tensor, canvas: tuple[int, int], settings: Augment, seed: tf.Tensor
) -> View:
    """A random zoom, aspect ratio, crop and flip of an image of size `source`. `scale` is that of no augmentation."""
    draws = tf.random.stateless_uniform([5], seed)
    zoom, position = zoom_and_position(settings, draws)
    scale = scale * zoom
    shift = position * (np.array(canvas, np.float32) - source * scale)
    return View(canvas, scale, shift, draws[4] < 0.5 if settings.flip else False)


def zoom_and_position(settings: Augment, draws: Any) -> tuple[Any, Any]:
    """From four uniform numbers, in NumPy or TensorFlow: each axis's zoom, and the crop's position from 0 to 1."""
    low, high = settings.scale
    stretch = settings.aspect ** ((draws[1] - 0.5) * np.array([-1, 1], np.float32))
    return low * (high / low) ** draws[0] * stretch, draws[2:4]


def placed_view(placement: tf.Tensor, source: tf.Tensor, canvas: tuple[int, int]) -> View:
    """The view that a `Placement` describes, for an image of size `source`."""
    return View(canvas, placement[:2] / source, placement[2:4], placement[4] > 0)


def flip_labels(view: View, labels: tf.Tensor, classes: list[str]) -> tuple[View, tf.Tensor]:
    """Swaps left and right classes in `labels`, of any shape, if the view flips. Values past the classes stay.

    The flip is cancelled if a label has no counterpart.
    """
    pairs = flipped_classes(classes)
    if view.flip is False or pairs == list(range(len(classes))):
        return view, labels
    indexes = tf.cast(labels, tf.int32)
    is_class = indexes < len(classes)
    swapped = tf.where(is_class, tf.gather(np.array(pairs, np.int32), tf.where(is_class, indexes, 0)), indexes)
    flip = view.flip & tf.reduce_all(swapped >= 0)
    return view._replace(flip=flip), tf.where(flip, tf.cast(swapped, labels.dtype), labels)


def random_rotation(pixels: tf.Tensor, degrees: float, seed: tf.Tensor, outside: int | None = None) -> tf.Tensor:
    """Rotates [H, W, C]. A photo's corners are filled by reflection, and a class map's with `outside`."""
    if not degrees:
        return pixels
    angle = tf.random.stateless_uniform([], seed, -1, 1) * math.radians(degrees)
    cos = tf.cos(angle)
    sin = tf.sin(angle)
    y = (pixels.shape[0] - 1) / 2
    x = (pixels.shape[1] - 1) / 2
    transform = tf.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0.0, 0.0])
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=pixels[None],
        transforms=transform[None],
        output_shape=pixels.shape[:2],
        fill_value=float(outside or 0),
        interpolation="BILINEAR" if outside is None else "NEAREST",
        fill_mode="REFLECT" if outside is None else "CONSTANT",
    )[0]


def pca_shift(colour: ColourStats, stddev: float, seed: tf.Tensor) -> tf.Tensor:
    """The RGB offset of Krizhevsky and others (2012), in grey levels: sum(p_i * alpha_i * lambda_i)."""
    weights = tf.random.stateless_normal([3], seed, stddev=stddev) * np.array(colour.eigenvalues, np.float32)
    return 255 * tf.linalg.matvec(np.array(colour.eigenvectors, np.float32), weights, transpose_a=True)


def colour_jitter(pixels: tf.Tensor, colour: ColourStats, settings: Augment, seed: tf.Tensor) -> tf.Tensor:
    """Brightness, contrast, saturation and the PCA shift as one affine map, from float to uint8."""
    jitter_seed, pca_seed = seeds(seed, 2)
    brightness, contrast, saturation = tf.unstack(
        1 + settings.jitter * tf.random.stateless_uniform([3], jitter_seed, -1, 1)
    )
    matrix = brightness * contrast * (saturation * np.eye(3, dtype=np.float32) + (1 - saturation) * LUMA[:, None])
    grey = 255 * float(LUMA @ colour.mean)
    offset = brightness * (1 - contrast) * grey + pca_shift(colour, settings.pca, pca_seed)
    return to_uint8(tf.reshape(tf.nn.bias_add(tf.reshape(pixels, (-1, 3)) @ matrix, offset), pixels.shape))


def to_uint8(pixels: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(pixels + 0.5, 0, 255), tf.uint8)


def seeds(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    return tf.unstack(tf.random.stateless_uniform((count, 2), seed, None, None, tf.int64))
