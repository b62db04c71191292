"""How Mask R-CNN is trained and served.

B batch, G padded ground-truth objects, K detections. Boxes are (y1, x1, y2, x2) until they leave `serve`.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from striate.components.features.placement import Placement, whole_pixels
from striate.components.tasks.class_balance import class_weights
from striate.components.tasks.instances import MASK_SIDE, InstancesLabels, parity
from striate.components.tasks.instances.average_precision import CocoEvaluation
from striate.components.tasks.learner import (
    Arrays,
    CachingLearner,
    DatasetStats,
    Noise,
    Setup,
    Tensors,
    round_up,
)
from striate.components.train import augment
from striate.models.backbones.base import Backbone
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.resizing import fit_size
from striate.models.mask_rcnn import anchors, boxes, matching
from striate.models.mask_rcnn.model import MaskRCNN, Tiling
from striate.models.mask_rcnn.presets import PRESETS

MIN_VISIBLE = 0.3  # of its box; an object that is cropped further is ignored, as a crowd is
MIN_PARITY_DETECTIONS = 10


class InstancesStats(DatasetStats):
    canvas: tuple[int, int]
    max_objects: int  # in one training image
    anchors: anchors.AnchorPlan
    max_image_objects: int = 0  # in one whole image, if the training images are its tiles
    shares: list[float] = []  # each class's share of the training objects


class InstancesLearner(CachingLearner):
    labels: InstancesLabels
    stats: InstancesStats
    model: MaskRCNN
    stats_type = InstancesStats
    class_axes: ClassVar = {
        "box.logits.weight": (1,),
        "box.logits.bias": (0,),
        "mask.logits.weight": (3,),
        "mask.logits.bias": (0,),
    }
    compiles_eval_step = False  # XLA has neither CropAndResize nor combined NMS

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> InstancesStats:
        """The canvas is a tile, or has an aspect ratio that fits 90% of the images."""
        on_canvas = sizes = np.array([summary["size"] for summary in summaries], float)
        height = width = setup.label_encoding.get("tile_size", 0)
        if not height:
            needed = np.quantile(sizes / sizes.max(1, keepdims=True), 0.9, axis=0) * setup.image_size
            height, width = (round_up(side, backbone.size_multiple) for side in needed.round(3))
            on_canvas = sizes * ((height, width) / sizes).min(1, keepdims=True)
        classes = [index for summary in summaries for index in summary["classes"]]
        objects = [
            np.reshape(summary["objects"], (-1, 2)) * size for summary, size in zip(summaries, on_canvas, strict=True)
        ]
        return InstancesStats(
            canvas=(height, width),
            max_objects=max(summary["count"] for summary in summaries),
            anchors=anchors.plan(np.concatenate(objects), *PRESETS[setup.model.preset].anchor_levels),
            max_image_objects=max(summary.get("image_count", 0) for summary in summaries),
            shares=(np.bincount(classes, minlength=len(setup.classes)) / len(classes)).tolist(),
        )

    @staticmethod
    def typical_summary(setup: Setup) -> dict[str, Any]:
        objects = [[side, side] for side in np.geomspace(0.05, 0.8, 20)]
        return {"size": [setup.image_size] * 2, "count": len(objects), "objects": objects, "classes": [0]}

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> MaskRCNN:
        return MaskRCNN(
            backbone,
            len(self.labels.classes),
            self.setup.model.preset,
            self.stats.anchors,
            self.stats.canvas,
            self.stats.max_objects,
            self.labels.has_masks,
            norm_mode,
            Tiling(self.setup.image_size, self.stats.max_image_objects) if self.labels.tile_size else None,
        )

    @property
    def train_canvas(self) -> tuple[int, int]:
        return self.stats.canvas

    def _extent(self, size: tf.Tensor) -> tf.Tensor:
        """A record's size on the canvas. A tile already has its final scale."""
        return size if self.labels.tile_size else fit_size(size, self.stats.canvas)

    def train_placement(self, summary: Any, zoom: np.ndarray) -> Placement:
        extent = self._extent(np.array(summary["size"], np.float32))
        return Placement(self.stats.canvas, whole_pixels(zoom * np.asarray(extent)))

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, colour_seed = augment.seeds(seed, 2)
        view = self.train_view(record, self._extent(size) / size, view_seed)
        view, classes = augment.flip_labels(view, record["classes"], self.labels.classes)
        whole = view.boxes(tf.reshape(record["boxes"], (-1, 4)) * tf.tile(size, [2]))
        visible = boxes.clip(whole, self.stats.canvas)
        is_seen = boxes.areas(visible) > 0
        is_object = is_seen & (boxes.areas(visible) >= MIN_VISIBLE * boxes.areas(whole)) & (record["crowd"] == 0)
        objects = {"boxes": visible, "classes": tf.cast(classes, tf.int32)}
        objects |= {"is_object": is_object, "is_ignored": is_seen & ~is_object}
        if self.labels.has_masks:
            masks = tf.reshape(tf.io.decode_png(record["masks"], 1), (-1, MASK_SIDE, MASK_SIDE))
            objects |= {"masks": tf.where(view.flip, tf.reverse(masks, [2]), masks), "whole_boxes": whole}
        image = augment.colour_jitter(view.image(record["image"]), self.setup.colour, settings, colour_seed)
        return {"image": image, **{name: _pad_rows(values, self.stats.max_objects) for name, values in objects.items()}}

    def eval_transform(self, record: Tensors) -> Tensors:
        size = augment.size_of(record["image"])
        extent = self._extent(size)
        view = augment.View(self.stats.canvas, extent / size, tf.zeros(2))
        columns = [tf.cast(record[name], tf.float32)[:, None] for name in ("classes", "crowd")]
        targets = tf.concat([tf.reshape(record["boxes"], (-1, 4)) * tf.tile(extent, [2]), *columns], 1)
        return {
            "image": augment.to_uint8(view.image(record["image"])),
            "extent": extent,
            "targets": _pad_rows(targets[: self.model.max_detections], self.model.max_detections),
        }

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        targets = matching.Targets(**{name: batch[name] for name in matching.Targets._fields if name in batch})
        weights = class_weights(self.stats.shares, self.setup.train.class_balance)
        targets = targets._replace(weights=tf.gather(weights, targets.classes))
        return self.model.compute_losses(self.network_input(batch, noise), targets, noise.uniform)

    def eval_step(self, batch: Tensors) -> Tensors:
        detections = self.model.detect(self.network_input(batch), batch["extent"][:, None], with_masks=False)
        return {**detections, "targets": batch["targets"]}

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        """Box AP stands in for mask AP, which follows it closely and costs several times as much."""
        names = self.labels.classes
        rows = []
        for image, count in enumerate(outputs["count"]):
            columns = (outputs[name][image, :count].tolist() for name in ("boxes", "classes", "scores"))
            detections = [
                {"label": names[label], "box": box, "score": score} for box, label, score in zip(*columns, strict=True)
            ]
            targets = [
                {"label": names[int(label)], "box": box, "crowd": bool(crowd)}
                for *box, label, crowd in outputs["targets"][image].tolist()
                if box[2] > box[0]  # not padding
            ]
            rows.append({"size": self.stats.canvas, "truth": targets, "found": detections})
        return {"score": CocoEvaluation(rows, names, "box").average() or 0.0}

    def serve(self, *views: tf.Tensor) -> Tensors:
        return self.model(*views)

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        return parity.compare(expected, actual)

    def parity_fallback(self, outputs: list[Arrays], source: Path, target: Path) -> Callable[..., Tensors] | None:
        """A model with too few confident detections is compared again without its score threshold."""
        if sum(trial["count"].sum() for trial in outputs) >= MIN_PARITY_DETECTIONS:
            return None
        parity.write_without_score_threshold(source, target)
        return functools.partial(self.model.call, min_score=0.0)

    @property
    def probe_size(self) -> tuple[int, int]:
        return self.stats.canvas

    def probe(self, *views: tf.Tensor) -> Any:
        return self.model.detect(views[0], np.array(self.stats.canvas, np.float32))


def _pad_rows(values: tf.Tensor, count: int) -> tf.Tensor:
    padding = [[0, count - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    return tf.ensure_shape(tf.pad(values, padding), (count, *values.shape[1:]))


LEARNER = InstancesLearner
