"""How Mask R-CNN is trained and served.

B batch, G padded true objects, K detections. Boxes are (y1, x1, y2, x2) until they leave `serve`.
"""

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from PIL import Image

from striate.components.data.flip_pairs import flipped_classes
from striate.components.report import drawing
from striate.components.tasks.instances.average_precision import CocoEvaluation
from striate.components.tasks.instances.data import MASK_SIDE
from striate.components.tasks.learner import Arrays, Learner, Noise, Setup, Tensors
from striate.components.train import augment
from striate.models.mask_rcnn import anchors, boxes, matching
from striate.models.mask_rcnn.model import MIN_SCORE, MaskRCNN
from striate.models.mask_rcnn.presets import PRESETS

MULTIPLE = 32
MIN_VISIBLE = 0.3  # an object that a crop leaves less of is ignored: neither object nor background
XY = [1, 0, 3, 2]


class InstancesLearner(Learner):
    class_axes: ClassVar = {
        "box.logits.weight": (1,),
        "box.logits.bias": (0,),
        "mask.logits.weight": (3,),
        "mask.logits.bias": (0,),
    }
    compiles_eval_step = False  # XLA has neither CropAndResize nor combined NMS

    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        super().__init__(setup, replicas)
        self.canvas = tuple(setup.study["canvas"])
        self.slots = setup.study["max_objects"]
        self.detections = max(100, self.slots + self.slots // 2)
        self.has_masks = setup.label_encoding["has_masks"]
        preset = PRESETS[setup.model.preset].for_objects(self.slots)
        backbone = self.build_backbone(top=False)
        classes = len(setup.classes)
        self.model = MaskRCNN(
            backbone, preset, classes, setup.study["anchors"], self.canvas, self.has_masks, self.norm_mode
        )

    @staticmethod
    def study(summaries: list[Any], setup: Setup) -> dict[str, Any]:
        """The canvas has the shape that most images need, and there is a slot for every object of the busiest."""
        sizes = np.array([summary["size"] for summary in summaries], float)
        needed = np.quantile(sizes / sizes.max(1, keepdims=True), 0.9, axis=0) * setup.image_size
        canvas = np.ceil(needed.round(3) / MULTIPLE) * MULTIPLE
        placed = sizes * (canvas / sizes).min(1, keepdims=True)
        objects = np.concatenate(
            [np.reshape(summary["objects"], (-1, 2)) * size for summary, size in zip(summaries, placed, strict=True)]
        )
        return {
            "canvas": canvas.astype(int).tolist(),
            "max_objects": max(summary["count"] for summary in summaries),
            "anchors": anchors.plan(objects, *PRESETS[setup.model.preset].anchor_levels),
        }

    def _fit(self, size: tf.Tensor) -> tf.Tensor:
        """The size (y, x) at which an image just fits the canvas, in whole pixels."""
        canvas = np.array(self.canvas, np.float32)
        return tf.maximum(tf.floor(size * tf.reduce_min(canvas / size) + 0.4999), 1.0)

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, colour_seed = augment.seeds(seed, 2)
        view = augment.random_view(size, self._fit(size) / size, self.canvas, settings, view_seed)
        twins = tf.gather(np.array(flipped_classes(self.setup.classes), np.int64), record["classes"])
        view = view._replace(flip=view.flip & tf.reduce_all(twins >= 0))
        whole = view.boxes(tf.reshape(record["boxes"], (-1, 4)) * tf.tile(size, [2]))
        visible = boxes.clip(whole, self.canvas)
        is_seen = boxes.areas(visible) > 0
        is_object = is_seen & (boxes.areas(visible) >= MIN_VISIBLE * boxes.areas(whole)) & (record["crowd"] == 0)
        objects = {"boxes": visible, "classes": tf.cast(tf.where(view.flip, twins, record["classes"]), tf.int32)}
        objects |= {"is_object": is_object, "is_ignored": is_seen & ~is_object}
        if self.has_masks:
            masks = tf.reshape(tf.io.decode_png(record["masks"], 1), (-1, MASK_SIDE, MASK_SIDE))
            objects |= {"masks": tf.where(view.flip, tf.reverse(masks, [2]), masks), "whole_boxes": whole}
        image = augment.colour_jitter(view.image(record["image"]), self.setup.colour, settings, colour_seed)
        return {"image": image, **{name: _padded(values, self.slots) for name, values in objects.items()}}

    def eval_transform(self, record: Tensors) -> Tensors:
        size = augment.size_of(record["image"])
        extent = self._fit(size)
        view = augment.View(self.canvas, extent / size, tf.zeros(2))
        columns = [tf.cast(record[name], tf.float32)[:, None] for name in ("classes", "crowd")]
        truth = tf.concat([tf.reshape(record["boxes"], (-1, 4)) * tf.tile(extent, [2]), *columns], 1)
        return {
            "image": augment.to_uint8(view.image(record["image"])),
            "extent": extent,
            "truth": _padded(truth[: self.detections], self.detections),
        }

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        truth = matching.Targets(**{name: batch[name] for name in matching.Targets._fields if name in batch})
        return self.model.compute_losses(batch["image"], truth, noise.uniform)

    def eval_step(self, batch: Tensors) -> Tensors:
        detections = self.model.detect(batch["image"], batch["extent"][:, None], self.detections, with_masks=False)
        return {**detections, "truth": batch["truth"]}

    def score(self, measured: Arrays) -> dict[str, float]:
        """Box AP stands in for mask AP, which follows it closely and costs several times as much."""
        names = self.setup.classes
        rows = []
        for image, count in enumerate(measured["count"]):
            detections = zip(
                *(measured[name][image, :count].tolist() for name in ("boxes", "classes", "scores")), strict=True
            )
            truth = [entry for entry in measured["truth"][image].tolist() if entry[2] > entry[0]]
            rows.append(
                {
                    "size": self.canvas,
                    "truth": [
                        {"label": names[int(entry[4])], "box": entry[:4], "crowd": bool(entry[5])} for entry in truth
                    ],
                    "found": [{"label": names[label], "box": box, "score": score} for box, label, score in detections],
                }
            )
        return {"score": CocoEvaluation(rows, names, "box").average() or 0.0}

    def serve(self, image: tf.Tensor) -> Tensors:
        size = tf.cast(tf.shape(image)[1:3], tf.float32)
        extent = self._fit(size)
        spare = np.array(self.canvas, np.int32) - tf.cast(extent, tf.int32)
        pixels = tf.pad(
            augment.resize(image, tf.cast(extent, tf.int32)), [[0, 0], [0, spare[0]], [0, spare[1]], [0, 0]]
        )
        detections = self.model.detect(tf.reshape(pixels, (-1, *self.canvas, 3)), extent, self.detections)
        return detections | {"boxes": tf.gather(detections["boxes"] * tf.tile(size / extent, [2]), XY, axis=2)}

    @property
    def probe_size(self) -> tuple[int, int]:
        return self.canvas

    def probe(self, *pixels: tf.Tensor) -> Any:
        return self.model.detect(pixels[0], np.array(self.canvas, np.float32), self.detections)

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        """Rounding can reorder near ties and tip a box over a threshold, so detections are matched first."""
        unmatched = total = 0
        for first, second in ((expected, actual), (actual, expected)):
            reach = 1e-3 * max(first["boxes"].max(), 1)
            for image, slot in np.argwhere(first["scores"] > 1.1 * MIN_SCORE):
                is_same = second["classes"][image] == first["classes"][image, slot]
                for name, tolerance in (("boxes", reach), ("scores", 1e-3), ("masks", 1e-2)):
                    if name in first:
                        is_same &= (
                            np.abs(second[name][image] - first[name][image, slot]).reshape(len(is_same), -1).max(1)
                            <= tolerance
                        )
                unmatched = unmatched + (not is_same.any())
                total = total + 1
        return f"{unmatched} of {total} detections have no equal" if unmatched > 0.1 * total else None

    def picture(self, example: Arrays) -> Image.Image:
        kept = np.flatnonzero(example["is_object"])
        colours = drawing.palette(len(self.setup.classes))
        return drawing.draw_boxes(
            Image.fromarray(example["image"]),
            example["whole_boxes" if self.has_masks else "boxes"][kept][:, XY],
            [example["masks"][slot] / 255 if self.has_masks else None for slot in kept],
            [self.setup.classes[label] for label in example["classes"][kept]],
            [colours[label] for label in example["classes"][kept]],
        )


def _padded(values: tf.Tensor, count: int) -> tf.Tensor:
    padding = [[0, count - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    return tf.ensure_shape(tf.pad(values, padding), (count, *values.shape[1:]))


LEARNER = InstancesLearner
