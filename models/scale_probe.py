"""Tells whether an image that is far larger than a segmenter's training images is to be shrunk.

It may be the same kind of scene in more pixels, which has to be shrunk, or a mosaic of such scenes, which must not be.
Two tests on the backbone's early features decide, and either is enough to shrink it:

- Content: thumbnails of training-size windows look like close-ups of the training images. This finds sharp photos,
  whose fine texture is much the same at any scale.
- Texture: the shrunk image's is nearer to the training images' than that of the image as it is. This finds soft and
  enlarged photos, even of things that have no typical size.

B batch, N windows, C channels. Sizes are (height, width).
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone
from striate.models.layers.resizing import resize
from striate.models.layers.variables import WeightedLayer

LEVEL = 3
MAX_CHANNELS = 48
WINDOWS = 3  # along each axis
MIN_SIDE = 32  # every backbone takes this
MAX_ZOOM = 4
ZOOMS = 6  # close-ups of each training image, from the whole of it to `MAX_ZOOM`
# Of the log zoom that a scene would show. The regression underestimates a scene's, and gives a mosaic about 0.
CLOSE_UP_SHARE = 1 / 3
RIDGE = 100.0
SHRINKAGE = 0.1  # of the covariance towards its mean variance, since there are few samples


class ScaleProbe(WeightedLayer):
    def __init__(self, backbone: Backbone, view: tuple[int, int]) -> None:
        """`view` is a typical training image's size."""
        super().__init__(name="scale_probe", autocast=False)
        self.view = view
        side = min(view)
        self.patch = int(np.clip(side // 32 * 32, MIN_SIDE, 128))
        # A close-up must have more pixels than its thumbnail, or the regression would learn to detect blur.
        self.thumbnail = int(np.clip(side // 80 * 32, MIN_SIDE, 96))
        self.max_zoom = float(np.clip(side / self.thumbnail, 1, MAX_ZOOM))
        self.width = width = min(backbone.channels[LEVEL], MAX_CHANNELS)
        self.zoom_kernel = self.variable("scale.zoom.weight", (3 * width,), "zeros", trainable=False)
        self.zoom_bias = self.variable("scale.zoom.bias", (1,), "zeros", trainable=False)
        self.texture_mean = self.variable("scale.texture.mean", (2 * width,), "zeros", trainable=False)
        self.precision = self.variable("scale.texture.precision", (2 * width,) * 2, "zeros", trainable=False)
        self.built = True

    def is_scene(
        self, backbone: Backbone, as_mosaic: tf.Tensor, as_scene: tf.Tensor, is_needed: tf.Tensor
    ) -> tf.Tensor:
        """One answer for a batch [B, H, W, 3], which is given at both scales.

        An answer that is not needed comes from one tiny window, and takes almost no time. A branch would take none,
        but tf2onnx cannot convert convolutions inside one.
        """
        count = tf.where(is_needed, WINDOWS, 1)
        sizes = np.array([self.view, (self.thumbnail,) * 2, (self.patch,) * 2], np.int32)
        view, thumbnail, patch = tf.unstack(tf.where(is_needed, sizes, MIN_SIDE))
        content = self._content(backbone, resize(_windows(as_mosaic, view, count), thumbnail))
        zoom = tf.reduce_mean(tf.reduce_sum(content * self.zoom_kernel.value, 1) + self.zoom_bias.value)
        ratio = tf.cast(tf.shape(as_mosaic)[2], tf.float32) / tf.cast(tf.shape(as_scene)[2], tf.float32)
        is_close_up = zoom > CLOSE_UP_SHARE * tf.math.log(tf.clip_by_value(ratio, 1.5, max(self.max_zoom, 1.5)))
        patches = tf.concat(
            [tf.cast(_windows(pixels, patch, count), tf.float32) for pixels in (as_mosaic, as_scene)], 0
        )
        offsets = self._texture(backbone, patches, count) - self.texture_mean.value
        distances = tf.reduce_sum(tf.reshape(offsets @ self.precision.value * offsets, (2, -1)), 1)
        return is_close_up | (distances[1] < distances[0])

    def fit(self, backbone: Backbone, images: Iterable[np.ndarray]) -> None:
        """Fits a ridge regression of the log zoom to close-ups of training images, and a Gaussian to their texture."""
        random = np.random.default_rng(0)
        zooms = np.geomspace(1, self.max_zoom, ZOOMS)
        content_of = tf.function(lambda pixels: self._content(backbone, pixels), autograph=False)
        texture_of = tf.function(lambda pixels: self._texture(backbone, pixels, WINDOWS), autograph=False)
        contents = []
        textures = []
        for image in images:
            close_ups = [
                resize(_random_crop(image, np.divide(self.view, zoom), random)[None], (self.thumbnail,) * 2)
                for zoom in zooms
            ]
            contents.append(content_of(tf.concat(close_ups, 0)))
            textures.append(texture_of(_windows(tf.constant(image[None]), (self.patch,) * 2, WINDOWS)))
        content = np.concatenate(contents).astype(float)
        stddev = content.std(0) + 1e-3
        points = (content - content.mean(0)) / stddev
        targets = np.tile(np.log(zooms), len(contents))
        kernel = np.linalg.solve(points.T @ points + RIDGE * np.eye(len(stddev)), points.T @ targets) / stddev
        self.zoom_kernel.assign(kernel)
        self.zoom_bias.assign([-content[::ZOOMS].mean(0) @ kernel])  # whole training images get 0
        texture = np.concatenate(textures).astype(float)
        covariance = np.cov(texture.T, bias=True)
        floor = SHRINKAGE * np.diag(covariance).mean() + 1e-4
        self.texture_mean.assign(texture.mean(0))
        self.precision.assign(np.linalg.inv(covariance + floor * np.eye(len(covariance))))

    def _content(self, backbone: Backbone, thumbnails: tf.Tensor) -> tf.Tensor:
        """[N, 3 C]."""
        mean, energy = self._statistics(backbone, thumbnails)
        return tf.concat([mean, tf.math.log(energy + 1e-3)], 1)

    def _texture(self, backbone: Backbone, patches: tf.Tensor, count: Any) -> tf.Tensor:
        """[B, 2 C], from each image's windows."""
        _, energy = self._statistics(backbone, patches)
        return tf.math.log(tf.reduce_mean(tf.reshape(energy, (-1, count * count, 2 * self.width)), 1) + 1e-6)

    def _statistics(self, backbone: Backbone, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each channel's mean [N, C], and [N, 2 C] how much it varies: over the map, and between neighbouring cells."""
        x = tf.cast(backbone.early_map(tf.cast(pixels, tf.float32), LEVEL)[..., : self.width], tf.float32)
        mean = tf.reduce_mean(x, (1, 2))
        roughness = _mean_square(x[:, 1:] - x[:, :-1]) + _mean_square(x[:, :, 1:] - x[:, :, :-1])
        return mean, tf.concat([_mean_square(x - mean[:, None, None]), roughness], 1)


def _windows(pixels: tf.Tensor, size: Any, count: Any) -> tf.Tensor:
    """Windows [B N, *size, 3] on an even grid of `count` x `count`. A smaller image repeats its last row or column."""
    for axis, side in ((1, size[0]), (3, size[1])):  # the first gather adds an axis
        length = tf.shape(pixels)[axis]
        starts = tf.range(count) * tf.maximum(length - side, 0) // (WINDOWS - 1)
        pixels = tf.gather(pixels, tf.minimum(starts[:, None] + tf.range(side), length - 1), axis=axis)
    return tf.reshape(tf.transpose(pixels, (0, 1, 3, 2, 4, 5)), (-1, size[0], size[1], 3))


def _random_crop(image: np.ndarray, size: np.ndarray, random: np.random.Generator) -> np.ndarray:
    height, width = np.minimum(np.ceil(size).astype(int), image.shape[:2])
    top, left = random.integers(np.subtract(image.shape[:2], (height, width)) + 1)
    return image[top : top + height, left : left + width]


def _mean_square(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x * x, (1, 2))
