"""The box head: classifies each region and regresses its box."""

import keras
import numpy as np
import tensorflow as tf

from striate.models.layers.dense import Dense
from striate.models.mask_rcnn import boxes, matching
from striate.models.mask_rcnn.presets import Preset

SIZE = 7
WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class BoxHead(keras.Layer):
    """Box regression is class-agnostic, which learns faster from little data. The background is class C."""

    def __init__(self, preset: Preset, classes: int, scene_width: int, canvas: tuple[int, int]) -> None:
        super().__init__(autocast=False)
        self.preset = preset
        self.classes = classes
        self.canvas = canvas
        width = preset.box_width
        self.first = Dense("box.first", SIZE * SIZE * preset.width, width, stddev=(SIZE * SIZE * preset.width) ** -0.5)
        self.second = Dense("box.second", width, width)
        if preset.has_context:
            self.scene = Dense("box.scene", scene_width, width, stddev=0.01)
            self.place = Dense("box.place", 6, width, stddev=0.5)
        self.logits = Dense("box.logits", width, classes + 1, stddev=0.01)
        self.deltas = Dense("box.deltas", width, 4, stddev=0.001)
        self.built = True

    def call(self, pooled: tf.Tensor, regions: tf.Tensor, scene: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits [B, R, C + 1] and deltas [B, R, 4], from [B * R, 7, 7, D], regions [B, R, 4] and the scene [B, S]."""
        count = regions.shape[1]
        width = self.preset.box_width
        x = self.first(tf.reshape(pooled, (-1, SIZE * SIZE * self.preset.width)))
        if self.preset.has_context:
            corners = regions / np.array(self.canvas * 2, np.float32)
            position = tf.concat([4 * corners - 2, tf.math.log(boxes.sizes(corners) + 0.01) + 1.5], 2)
            x += self.place(tf.cast(tf.reshape(position, (-1, 6)), x.dtype))
            x = tf.reshape(tf.reshape(x, (-1, count, width)) + self.scene(scene)[:, None], (-1, width))
        x = self._norm_relu(self.second(self._norm_relu(x)))
        logits, deltas = (tf.cast(layer(x), tf.float32) for layer in (self.logits, self.deltas))
        return tf.reshape(logits, (-1, count, self.classes + 1)), tf.reshape(deltas, (-1, count, 4))

    def _norm_relu(self, x: tf.Tensor) -> tf.Tensor:
        if self.preset.is_normalised:
            x_float32 = tf.cast(x, tf.float32)
            centred = x_float32 - tf.reduce_mean(x_float32, 1, keepdims=True)
            x = tf.cast(centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, 1, keepdims=True) + 1e-5), x.dtype)
        return tf.nn.relu(x)

    def compute_losses(
        self,
        logits: tf.Tensor,
        deltas: tf.Tensor,
        regions: tf.Tensor,
        sampled: matching.Sample,
        targets: matching.Targets,
    ) -> dict[str, tf.Tensor]:
        is_used = tf.cast(sampled.is_used, tf.float32)
        is_positive = tf.cast(sampled.is_positive, tf.float32)
        classes = tf.where(sampled.is_positive, tf.gather(targets.classes, sampled.match, batch_dims=1), self.classes)
        cross_entropy = -tf.reduce_sum(tf.one_hot(classes, self.classes + 1) * tf.nn.log_softmax(logits), 2)
        if targets.weights is not None:
            cross_entropy *= tf.where(sampled.is_positive, tf.gather(targets.weights, sampled.match, batch_dims=1), 1.0)
        target_deltas = boxes.encode(tf.gather(targets.boxes, sampled.match, batch_dims=1), regions, WEIGHTS)
        error = tf.reduce_sum(tf.abs(deltas - target_deltas), 2)
        used = tf.maximum(tf.reduce_sum(is_used, 1), 1)
        return {
            "class": tf.reduce_sum(cross_entropy * is_used, 1) / used,
            "box": self.preset.box_weight * tf.reduce_sum(error * is_positive, 1) / used,
        }
