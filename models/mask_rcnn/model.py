"""The two stages put together. Without a mask head this is Faster R-CNN."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone, Pyramid
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.functional import global_avg_pool
from striate.models.layers.resizing import fit_size, resize, shrink_to_side
from striate.models.mask_rcnn import box_head, boxes, mask_head, matching, nms, roi_align
from striate.models.mask_rcnn.anchors import AnchorPlan
from striate.models.mask_rcnn.fpn import FeaturePyramid
from striate.models.mask_rcnn.presets import PRESETS
from striate.models.mask_rcnn.rpn import RegionProposalNetwork
from striate.models.mask_rcnn.tiles import Tiles
from striate.models.network import Network, serializable

REGION_IOU = 0.5
NMS_IOU = 0.5
MIN_SCORE = 0.05
JITTER = np.array([0.15, 0.15, 0.3, 0.3], np.float32)  # the largest box deltas: centre offset and log scale

XY = [1, 0, 3, 2]  # swaps (y1, x1, y2, x2) and (x1, y1, x2, y2)
Tensors = dict[str, tf.Tensor]


class Tiling(NamedTuple):
    """How a network whose canvas is a tile takes whole images."""

    image_size: int  # larger ones are first shrunk to this longer side
    max_objects: int  # in one of them


@serializable
class MaskRCNN(Network):
    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        preset: str,
        anchors: AnchorPlan | dict[str, Any],
        canvas: tuple[int, int],
        max_objects: int,
        has_masks: bool,
        mode: NormMode,
        tiling: Sequence[int] | None = None,
    ) -> None:
        """`canvas` is the input's height and width. `max_objects` is the most that a training image has."""
        super().__init__("mask_rcnn")
        self.backbone = backbone
        self.preset_name = preset
        self.preset = PRESETS[preset].for_objects(max_objects)
        self.anchor_plan = anchors if isinstance(anchors, AnchorPlan) else AnchorPlan(**anchors)
        self.canvas = canvas
        self.max_objects = max_objects
        self.tiling = Tiling(*tiling) if tiling else None
        most = self.tiling.max_objects if self.tiling else max_objects
        self.max_detections = max(100, most + most // 2)
        self.norm_mode = mode
        self.fpn = FeaturePyramid(backbone.channels, self.preset, mode)
        self.rpn = RegionProposalNetwork(self.preset, self.anchor_plan, canvas)
        self.box_head = box_head.BoxHead(self.preset, classes, backbone.channels[backbone.coarsest_level], canvas)
        self.mask_head = mask_head.MaskHead(self.preset, classes) if has_masks else None
        self.built = True

    def arguments(self) -> dict[str, Any]:
        return {
            "backbone": self.backbone,
            "classes": self.box_head.classes,
            "preset": self.preset_name,
            "anchors": asdict(self.anchor_plan),
            "canvas": tuple(self.canvas),
            "max_objects": self.max_objects,
            "has_masks": self.mask_head is not None,
            "mode": self.norm_mode,
            "tiling": self.tiling and list(self.tiling),
        }

    def call(self, pixels: tf.Tensor, min_score: float = MIN_SCORE) -> Tensors:
        """Detections for images of any size. Their boxes are (x1, y1, x2, y2), in the input's own pixels."""
        size = tf.cast(tf.shape(pixels)[1:3], tf.float32)
        if self.tiling:
            shrunk = shrink_to_side(tf.shape(pixels)[1:3], self.tiling.image_size)
            extent = tf.cast(shrunk, tf.float32)
            tiles = Tiles(shrunk, self.canvas[0])
            detections = self.detect(tiles.cut(resize(pixels, shrunk)), extent, min_score=min_score, tiles=tiles)
        else:
            extent = fit_size(size, self.canvas)
            padding = np.array(self.canvas, np.int32) - tf.cast(extent, tf.int32)
            padded = tf.pad(
                resize(pixels, tf.cast(extent, tf.int32)), [[0, 0], [0, padding[0]], [0, padding[1]], [0, 0]]
            )
            detections = self.detect(tf.reshape(padded, (-1, *self.canvas, 3)), extent, min_score=min_score)
        return detections | {"boxes": tf.gather(detections["boxes"] * tf.tile(size / extent, [2]), XY, axis=2)}

    def fit(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("Mask R-CNN's losses need sampled proposals, so `fit` cannot train it. Use `striate run`.")

    def _first_stage(self, pixels: tf.Tensor, training: bool) -> tuple[Pyramid, tf.Tensor, tf.Tensor]:
        """The FPN's maps, the whole image's pooled features, and the RPN's outputs."""
        with self.scope():
            pyramid = self.backbone(pixels, training=training)
            features = self.fpn(pyramid, training=training)
            scene = global_avg_pool(pyramid[self.backbone.coarsest_level])
            return features, scene, self.rpn(features, training=training)

    def _levels(self, regions: tf.Tensor) -> tf.Tensor:
        return roi_align.assign_levels(regions, self.canvas, list(self.fpn.levels))

    def compute_losses(
        self, pixels: tf.Tensor, targets: matching.Targets, uniform: Callable[..., tf.Tensor]
    ) -> Tensors:
        """[B] each. `uniform(*shape)` gives random numbers [B, *shape]."""
        preset = self.preset
        features, scene, rpn_outputs = self._first_stage(pixels, training=True)
        losses = self.rpn.compute_losses(rpn_outputs, targets, uniform(rpn_outputs.shape[1]))
        candidates = tf.concat(
            [self.rpn.proposals(rpn_outputs, training=True), self._target_proposals(targets, uniform)], 1
        )
        matched, is_positive, is_negative = matching.match(candidates, targets, REGION_IOU, REGION_IOU)
        is_negative &= boxes.areas(candidates) > 0
        sampled = matching.sample(
            matched, is_positive, is_negative, uniform(candidates.shape[1]), preset.regions, preset.positives
        )
        regions = tf.gather(candidates, sampled.index, batch_dims=1)
        pooled = roi_align.roi_align(features, regions, self._levels(regions), box_head.SIZE, preset.samples)
        logits, deltas = self.box_head(pooled, regions, scene)
        losses |= self.box_head.compute_losses(logits, deltas, regions, sampled, targets)
        if self.mask_head:
            first = matching.Sample(*(values[:, : preset.masked] for values in sampled))  # positives come first
            losses["mask"] = self._mask_loss(features, regions[:, : preset.masked], first, targets)
        return losses

    def _target_proposals(self, targets: matching.Targets, uniform: Callable[..., tf.Tensor]) -> tf.Tensor:
        """Extra proposals: the ground-truth boxes, and jittered copies of random ones among them."""
        exact = targets.boxes * tf.cast(targets.is_object, tf.float32)[..., None]
        if not self.preset.jittered:
            return exact
        picks = uniform(self.preset.jittered, exact.shape[1]) + tf.cast(targets.is_object, tf.float32)[:, None]
        picked = tf.gather(exact, tf.argmax(picks, 2), batch_dims=1)
        jittered_boxes = boxes.decode((2 * uniform(self.preset.jittered, 4) - 1) * JITTER, picked, (1.0,) * 4)
        return tf.concat([exact, boxes.clip(jittered_boxes, self.canvas)], 1)

    def _mask_loss(
        self, features: Pyramid, regions: tf.Tensor, sampled: matching.Sample, targets: matching.Targets
    ) -> tf.Tensor:
        assert self.mask_head

        def matched(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.gather(values, sampled.match, batch_dims=1), (-1, *values.shape[2:]))

        pooled = roi_align.roi_align(features, regions, self._levels(regions), mask_head.SIZE, self.preset.samples)
        logits = self.mask_head(pooled, matched(targets.classes), training=True)
        target_masks = mask_head.mask_targets(
            matched(targets.masks), matched(targets.whole_boxes), tf.reshape(regions, (-1, 4))
        )
        errors = tf.reshape(
            tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(target_masks, logits), (1, 2)), regions.shape[:2]
        )
        # An object that has only a box has a blank mask, and adds nothing to this loss.
        has_mask = tf.reshape(tf.reduce_max(tf.cast(matched(targets.masks), tf.float32), (1, 2)) > 0, regions.shape[:2])
        counts = tf.cast(sampled.is_positive & has_mask, tf.float32)
        return tf.reduce_sum(errors * counts, 1) / tf.maximum(tf.reduce_sum(counts, 1), 1)

    def detect(
        self,
        pixels: tf.Tensor,
        extent: tf.Tensor,
        with_masks: bool = True,
        min_score: float = MIN_SCORE,
        tiles: Tiles | None = None,
    ) -> Tensors:
        """The best `max_detections` of each image, zero-padded. The image fills the canvas up to `extent` (y, x).

        With `tiles`, the pixels are those that it has cut, and the extent and the results are the whole images'.
        """
        if tiles:
            extent = tf.minimum(extent, np.array(self.canvas, np.float32))
        features, scene, rpn_outputs = self._first_stage(pixels, training=False)
        packed = roi_align.PackedPyramid(features)
        regions = self.rpn.proposals(rpn_outputs, training=False)
        image = tf.range(tf.shape(regions)[0] * regions.shape[1]) // regions.shape[1]
        scores = []
        for _ in range(self.preset.passes):
            flat = tf.reshape(regions, (-1, 4))
            pooled = packed.roi_align(flat, self._levels(flat), image, box_head.SIZE, self.preset.samples)
            logits, deltas = self.box_head(pooled, regions, scene)
            regions = boxes.clip(boxes.decode(deltas, regions, box_head.WEIGHTS), extent)
            scores.append(tf.nn.softmax(logits)[..., :-1])
        is_box = tf.cast(tf.reduce_min(boxes.sizes(regions), 2, keepdims=True) > 0.01, tf.float32)
        mean_scores = is_box * sum(scores) / len(scores)
        if tiles:
            regions, mean_scores = tiles.merge(regions, mean_scores)
        final_boxes, final_scores, classes, counts = nms.batched_nms(
            regions, mean_scores, self.max_detections, NMS_IOU, min_score
        )
        outputs = {"boxes": final_boxes, "scores": final_scores, "classes": classes, "count": counts}
        if self.mask_head and with_masks:
            outputs["masks"] = self._masks(packed, outputs, tiles)
        return outputs

    def _masks(self, packed: roi_align.PackedPyramid, detections: Tensors, tiles: Tiles | None) -> tf.Tensor:
        """Runs the head on real detections only, and on each image's first slot so that there is always one."""
        assert self.mask_head
        slots = np.arange(detections["scores"].shape[1], dtype=np.int32)
        where = tf.cast(tf.where(slots < tf.maximum(detections["count"], 1)[:, None]), tf.int32)
        regions = tf.gather_nd(detections["boxes"], where)
        classes = tf.gather_nd(detections["classes"], where)
        regions, image = tiles.locate(regions, where[:, 0]) if tiles else (regions, where[:, 0])
        pooled = packed.roi_align(regions, self._levels(regions), image, mask_head.SIZE, self.preset.samples)
        is_real = tf.cast(tf.gather_nd(detections["scores"], where) > 0, tf.float32)[:, None, None]
        shape = [tf.shape(detections["count"])[0], len(slots), mask_head.SIDE, mask_head.SIDE]
        return tf.scatter_nd(where, tf.sigmoid(self.mask_head(pooled, classes)) * is_real, shape)
