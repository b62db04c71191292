"""The mask head: predicts an object's mask within its box."""

import keras
import numpy as np
import tensorflow as tf

from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.mask_rcnn import boxes
from striate.models.mask_rcnn.presets import Preset

SIZE = 14
SIDE = 2 * SIZE


class MaskHead(keras.Layer):
    def __init__(self, preset: Preset, classes: int) -> None:
        super().__init__(autocast=False)
        self.width = width = preset.width
        self.classes = classes
        self.fine_width = width if preset.smooths_finest else width // 2
        convs = [
            Conv(f"mask.conv{index}", width, width, 3, activation=tf.nn.relu) for index in range(preset.mask_convs)
        ]
        # A 2 x 2 transposed convolution of stride 2 is a 1 x 1 convolution to four pixels' worth of channels.
        self.body = Sequential(*convs, Conv("mask.up", width, 4 * self.fine_width, activation=tf.nn.relu))
        self.logits = Conv("mask.logits", self.fine_width, classes, kernel=keras.initializers.RandomNormal(stddev=0.01))
        # A class-agnostic term, added to every class's logits, so that rare classes learn from all objects.
        self.shared = Conv("mask.shared", self.fine_width, 1, kernel=keras.initializers.RandomNormal(stddev=0.01))
        self.built = True

    def call(self, pooled: tf.Tensor, classes: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Float32 logits [N, 28, 28] from [N, 14, 14, D]. Only each region's own class [N] is computed."""
        x = tf.reshape(self.body(pooled), (-1, SIDE * SIDE, self.fine_width))
        kernels = tf.gather(tf.transpose((self.logits.kernel.value + self.shared.kernel.value)[0, 0]), classes)
        biases = tf.gather(self.logits.bias.value + self.shared.bias.value, classes)
        logits = tf.cast(x @ tf.cast(kernels, x.dtype)[..., None], tf.float32) + biases[:, None, None]
        return tf.reshape(tf.transpose(tf.reshape(logits, (-1, SIZE, SIZE, 2, 2)), (0, 1, 3, 2, 4)), (-1, SIDE, SIDE))


def mask_targets(masks: tf.Tensor, whole_boxes: tf.Tensor, regions: tf.Tensor) -> tf.Tensor:
    """Resamples masks [N, m, m], each relative to its own box, onto the regions [N, 4]: [N, 28, 28] from 0 to 1."""
    stored = masks.shape[1]
    points = regions[:, :2, None] + boxes.sizes(regions)[..., None] * ((np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE)
    points = (points - whole_boxes[:, :2, None]) / tf.maximum(boxes.sizes(whole_boxes), boxes.TINY)[..., None]
    is_inside = tf.cast((points >= 0) & (points <= 1), tf.float32)
    nearest = tf.clip_by_value(points * stored - 0.5, 0, stored - 1)[..., None]
    rows, columns = tf.unstack(
        tf.nn.relu(1 - tf.abs(nearest - np.arange(stored, dtype=np.float32))) * is_inside[..., None], axis=1
    )
    return tf.matmul(rows @ (tf.cast(masks, tf.float32) / 255), columns, transpose_b=True)
