"""The region proposal network."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Pyramid
from striate.models.layers.conv2d import Conv
from striate.models.mask_rcnn import anchors, boxes, matching, nms
from striate.models.mask_rcnn.presets import Preset

WEIGHTS = (1.0, 1.0, 1.0, 1.0)
NMS_IOU = 0.7


class ProposalNetwork(keras.Layer):
    def __init__(self, preset: Preset, planned: dict[str, Any], canvas: tuple[int, int]) -> None:
        super().__init__()
        self.preset, self.canvas, self.anchors = preset, canvas, anchors.grid(planned, canvas)
        self.levels = range(planned["finest_level"], planned["finest_level"] + len(planned["scales"]))
        shapes, small = (
            len(planned["scales"][0]) * len(planned["aspects"]),
            keras.initializers.RandomNormal(stddev=0.01),
        )
        self.mix = Conv(
            "rpn.mix",
            preset.width,
            preset.width,
            3,
            activation=tf.nn.relu,
            kernel=None if preset.is_normalised else small,
        )
        self.answer = Conv("rpn.answer", preset.width, 5 * shapes, kernel=small)
        self.built = True

    def call(self, features: Pyramid, training: bool = False) -> tf.Tensor:
        """[B, A, 5]: each anchor's logit and its four deltas."""
        answers = []
        for level in self.levels:
            x = self.answer(self.mix(features[level] if level in features else features[level - 1][:, ::2, ::2]))
            answers.append(tf.reshape(x, (-1, np.prod(x.shape[1:]) // 5, 5)))
        return tf.cast(tf.concat(answers, 1), tf.float32)

    def losses_for(self, answers: tf.Tensor, truth: matching.Truth, draws: tf.Tensor) -> dict[str, tf.Tensor]:
        """[B] each. Only the sampled anchors are decoded and scored."""
        count = self.preset.anchors_sampled
        matches = matching.match(tf.constant(self.anchors[None]), truth, *self.preset.anchor_iou, keep_best=True)
        chosen = matching.sample(*matches, draws, count, count // 2)
        answers, is_positive = tf.gather(answers, chosen.index, batch_dims=1), tf.cast(chosen.is_positive, tf.float32)
        wanted = boxes.encode(
            tf.gather(truth.boxes, chosen.match, batch_dims=1), tf.gather(self.anchors, chosen.index), WEIGHTS
        )
        objectness = tf.nn.sigmoid_cross_entropy_with_logits(is_positive, answers[..., 0]) * tf.cast(
            chosen.is_used, tf.float32
        )
        error = tf.reduce_sum(tf.abs(answers[..., 1:] - wanted), 2) * is_positive
        return {"objectness": tf.reduce_sum(objectness, 1) / count, "anchor_box": tf.reduce_sum(error, 1) / count}

    def proposals(self, answers: tf.Tensor, training: bool) -> tf.Tensor:
        """[B, R, 4], best first. Padding has no area."""
        candidates = min(self.preset.candidates[not training], len(self.anchors))
        count, answers = min(self.preset.proposals[not training], candidates), tf.stop_gradient(answers)
        logits, index = tf.math.top_k(answers[..., 0], candidates)
        deltas = tf.gather(answers, index, batch_dims=1)[..., 1:]
        found = boxes.clip(boxes.decode(deltas, tf.gather(self.anchors, index), WEIGHTS), self.canvas)
        if not training:
            # Ranks stand in for scores: they cannot tie or saturate, so every runtime keeps the same boxes.
            ranks = tf.zeros_like(logits) + np.arange(candidates, 0, -1, dtype=np.float32)
            return nms.by_class(found, ranks[..., None], count, NMS_IOU, 0.0)[0]
        rank, index = tf.math.top_k(
            tf.cast(nms.survivors(found, NMS_IOU), tf.int32) * tf.range(candidates, 0, -1), count
        )
        return tf.gather(found, index, batch_dims=1) * tf.cast(rank > 0, tf.float32)[..., None]
