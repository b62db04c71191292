"""Greedy non-maximum suppression: one form that XLA compiles, for training, and one that ONNX has natively."""

import numpy as np
import tensorflow as tf

from striate.models.mask_rcnn.boxes import pairwise_iou


def nms(boxes: tf.Tensor, threshold: float) -> tf.Tensor:
    """A keep mask for boxes [B, N, 4], sorted by score: true unless a kept, higher-scoring box exceeds the IoU.

    It iterates to a fixed point. Each pass decides at least one more box, and in practice a few decide all.
    """
    order = np.arange(boxes.shape[1])
    suppresses = tf.cast((pairwise_iou(boxes, boxes) > threshold) & (tf.constant(order)[:, None] < order), tf.float32)

    def settle(kept: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.cast((kept[:, None] @ suppresses)[:, 0] < 0.5, tf.float32), kept

    everything = tf.ones(boxes.shape[:2])
    return tf.while_loop(lambda now, before: tf.reduce_any(now != before), settle, (everything, 0 * everything))[0] > 0


def batched_nms(
    boxes: tf.Tensor, scores: tf.Tensor, count: int, threshold: float, min_score: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """The best `count` of boxes [B, N, 4] with scores [B, N, C]: boxes, scores, classes, and how many are real."""
    selected = tf.image.combined_non_max_suppression(
        boxes[:, :, None], scores, count, count, threshold, min_score, clip_boxes=False
    )
    return (
        tf.reshape(selected[0], (-1, count, 4)),
        tf.reshape(selected[1], (-1, count)),
        tf.cast(tf.reshape(selected[2], (-1, count)), tf.int32),
        tf.reshape(selected[3], (-1,)),
    )
