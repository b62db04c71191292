"""Matches anchors and regions to ground-truth objects, and samples those to train on."""

from typing import NamedTuple

import tensorflow as tf

from striate.models.mask_rcnn import boxes as geometry


class Targets(NamedTuple):
    boxes: tf.Tensor  # [B, G, 4], within the canvas
    classes: tf.Tensor  # [B, G]
    is_object: tf.Tensor  # [B, G]; false for padding and ignore regions
    is_ignored: tf.Tensor  # [B, G]; crowds, and objects that a crop has mostly cut away
    masks: tf.Tensor | None = None  # [B, G, m, m] from 0 to 255, each relative to its entry of `whole_boxes`
    whole_boxes: tf.Tensor | None = None
    weights: tf.Tensor | None = None  # [B, G]; each object's weight in the class loss


class Sample(NamedTuple):
    """[B, N] each. Positives come first."""

    index: tf.Tensor  # into the candidates
    match: tf.Tensor  # into the ground-truth objects
    is_positive: tf.Tensor
    is_used: tf.Tensor


def match(
    candidates: tf.Tensor, targets: Targets, low: float, high: float, keep_best: bool = False
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For candidates [B or 1, N, 4]: the index of each one's best object, and the positive and negative masks."""
    intersection = geometry.intersections(targets.boxes, candidates)  # [B, G, N], so that the long axis is innermost
    own_areas = tf.maximum(geometry.areas(candidates), geometry.TINY**2)[:, None]
    # Padding overlaps nothing, so it would tie as every candidate's best match.
    iou = (
        intersection
        * tf.cast(targets.is_object, tf.float32)[..., None]
        / (geometry.areas(targets.boxes)[..., None] + own_areas - intersection)
    )
    best = tf.reduce_max(iou, 1)
    is_positive = best >= high
    if keep_best:  # low-quality matches: every object gets its highest-IoU anchors
        top = tf.maximum(tf.reduce_max(iou, 2, keepdims=True), 1e-6)
        is_positive |= tf.reduce_max(iou - top, 1) >= 0
    in_ignored = (
        tf.reduce_max(intersection * tf.cast(targets.is_ignored, tf.float32)[..., None], 1) > 0.5 * own_areas[:, 0]
    )
    return tf.argmax(iou, 1, tf.int32), is_positive, (best < low) & ~is_positive & ~in_ignored


def sample(
    matched: tf.Tensor, is_positive: tf.Tensor, is_negative: tf.Tensor, draws: tf.Tensor, count: int, positives: int
) -> Sample:
    """Up to `positives` random positives, then random negatives up to `count`. `draws` are uniform, one a candidate."""
    count = min(count, draws.shape[1])
    lowest = tf.math.top_k(tf.where(is_positive, draws, -1.0), min(positives, count)).values[:, -1:]
    priority = tf.where(is_positive & (draws >= lowest), 2 + draws, tf.where(is_negative, draws, -1.0))
    sampled, index = tf.math.top_k(priority, count)
    return Sample(index, tf.gather(matched, index, batch_dims=1), sampled >= 2, sampled >= 0)
