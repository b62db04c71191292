"""The region proposal network."""

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Pyramid
from striate.models.layers.conv2d import Conv
from striate.models.mask_rcnn import anchors, boxes, matching, nms
from striate.models.mask_rcnn.presets import Preset

WEIGHTS = (1.0, 1.0, 1.0, 1.0)
NMS_IOU = 0.7


class RegionProposalNetwork(keras.Layer):
    def __init__(self, preset: Preset, anchor_plan: anchors.AnchorPlan, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.preset = preset
        self.canvas = canvas
        self.anchors = anchors.grid(anchor_plan, canvas)
        self.levels = range(anchor_plan.finest_level, anchor_plan.finest_level + len(anchor_plan.scales))
        shapes = len(anchor_plan.scales[0]) * len(anchor_plan.aspects)
        small = keras.initializers.RandomNormal(stddev=0.01)
        self.mix = Conv(
            "rpn.mix",
            preset.width,
            preset.width,
            3,
            activation=tf.nn.relu,
            kernel=None if preset.is_normalised else small,
        )
        self.predictor = Conv("rpn.answer", preset.width, 5 * shapes, kernel=small)
        self.built = True

    def call(self, features: Pyramid, training: bool = False) -> tf.Tensor:
        """[B, A, 5]: each anchor's logit and its four deltas."""
        rpn_outputs = []
        for level in self.levels:
            x = self.predictor(self.mix(_map_at(features, level)))
            rpn_outputs.append(tf.reshape(x, (-1, np.prod(x.shape[1:]) // 5, 5)))
        return tf.cast(tf.concat(rpn_outputs, 1), tf.float32)

    def compute_losses(
        self, rpn_outputs: tf.Tensor, targets: matching.Targets, draws: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """[B] each. Only the sampled anchors are decoded and scored."""
        count = self.preset.anchors_sampled
        matches = matching.match(tf.constant(self.anchors[None]), targets, *self.preset.anchor_iou, keep_best=True)
        sampled = matching.sample(*matches, draws, count, count // 2)
        rpn_outputs = tf.gather(rpn_outputs, sampled.index, batch_dims=1)
        is_positive = tf.cast(sampled.is_positive, tf.float32)
        target_deltas = boxes.encode(
            tf.gather(targets.boxes, sampled.match, batch_dims=1), tf.gather(self.anchors, sampled.index), WEIGHTS
        )
        objectness = tf.nn.sigmoid_cross_entropy_with_logits(is_positive, rpn_outputs[..., 0]) * tf.cast(
            sampled.is_used, tf.float32
        )
        error = tf.reduce_sum(tf.abs(rpn_outputs[..., 1:] - target_deltas), 2) * is_positive
        return {"objectness": tf.reduce_sum(objectness, 1) / count, "anchor_box": tf.reduce_sum(error, 1) / count}

    def proposals(self, rpn_outputs: tf.Tensor, training: bool) -> tf.Tensor:
        """[B, R, 4], best first. Padding has no area."""
        limits = self.preset.train_proposals if training else self.preset.test_proposals
        candidates = min(limits.pre_nms, len(self.anchors))
        count = min(limits.post_nms, candidates)
        rpn_outputs = tf.stop_gradient(rpn_outputs)
        logits, index = tf.math.top_k(rpn_outputs[..., 0], candidates)
        deltas = tf.gather(rpn_outputs, index, batch_dims=1)[..., 1:]
        decoded = boxes.clip(boxes.decode(deltas, tf.gather(self.anchors, index), WEIGHTS), self.canvas)
        if not training:
            # Ranks stand in for scores: they cannot tie or saturate, so every runtime keeps the same boxes.
            ranks = tf.zeros_like(logits) + np.arange(candidates, 0, -1, dtype=np.float32)
            return nms.batched_nms(decoded, ranks[..., None], count, NMS_IOU, 0.0)[0]
        rank, index = tf.math.top_k(tf.cast(nms.nms(decoded, NMS_IOU), tf.int32) * tf.range(candidates, 0, -1), count)
        return tf.gather(decoded, index, batch_dims=1) * tf.cast(rank > 0, tf.float32)[..., None]


def _map_at(features: Pyramid, level: int) -> tf.Tensor:
    """A level above the pyramid's top is subsampled from the one below, as FPN's P6 is."""
    return features[level] if level in features else _map_at(features, level - 1)[:, ::2, ::2]
