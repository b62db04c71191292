"""How a segmenter is trained and served.

B batch, H W pixels, h w cells of the logits, C classes.
"""

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from PIL import Image

from striate.components.data.flip_pairs import flipped_classes
from striate.components.report import drawing
from striate.components.tasks.learner import Arrays, Learner, Noise, Setup, Tensors
from striate.components.tasks.semantic.targets import UNLABELLED
from striate.components.train import augment
from striate.models.fcn import Segmenter

MULTIPLE = 32
MAX_VALIDATION_SIDE = 768
AGREEMENT = 0.999


class SemanticLearner(Learner):
    class_axes: ClassVar = {
        **{f"head.{name}.weight": (3,) for name in ("logits", "skip3", "skip4")},
        **{f"head.{name}.bias": (0,) for name in ("logits", "skip3", "skip4")},
        **{f"head.{name}.weight": (2, 3) for name in ("up", "up3", "up4")},
    }

    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        super().__init__(setup, replicas)
        settings = setup.model
        self.classes = len(setup.classes)
        stride = settings.output_stride if settings.decoder == "dilated" else 32
        backbone = self.build_backbone(top=False, output_stride=stride)
        self.model = Segmenter(backbone, self.classes, settings.decoder, stride, self.norm_mode)
        shares = np.array(setup.study["shares"], np.float32)
        weights = np.where(shares > 0, np.maximum(shares, 1e-4) ** -setup.train.class_balance, 0)
        self.class_weights = (weights / max(weights @ shares, 1e-9)).astype(np.float32)
        # Starting from the classes' shares spares the first steps from learning them.
        self.model.head.logits.bias.assign(np.log(shares * self.class_weights + 1e-6))

    @staticmethod
    def study(summaries: list[Any], setup: Setup) -> dict[str, Any]:
        pixels = np.zeros(len(setup.classes))
        for summary in summaries:
            for index, count in summary["pixels"]:
                pixels[index] += count
        usual = np.quantile([summary["size"][::-1] for summary in summaries], 0.9, axis=0)

        def canvas(limit: int) -> list[int]:
            return (np.ceil(np.minimum(usual, limit) / MULTIPLE).astype(int) * MULTIPLE).tolist()

        shares = pixels / max(pixels.sum(), 1)
        return {"shares": shares.tolist(), "crop": canvas(setup.image_size), "whole": canvas(MAX_VALIDATION_SIDE)}

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        mask = tf.io.decode_png(record["mask"], 1)[..., 0]
        view_seed, turn_seed, colour_seed = augment.seeds(seed, 3)
        view = augment.random_view(
            augment.size_of(mask), tf.ones(2), tuple(self.setup.study["crop"]), settings, view_seed
        )
        twins = np.array([*flipped_classes(self.setup.classes), *range(self.classes, 256)], np.int32)
        has_twins = settings.flip and (twins != np.arange(256)).any()
        if has_twins:
            swapped = tf.gather(twins, tf.cast(mask, tf.int32))
            view = view._replace(flip=view.flip & tf.reduce_all(swapped >= 0))
            mask = tf.where(view.flip, tf.cast(swapped, tf.uint8), mask)
        pixels = augment.random_rotation(view.image(record["image"]), settings.rotation, turn_seed)
        mask = augment.random_rotation(
            view.labels(mask, UNLABELLED)[..., None], settings.rotation, turn_seed, UNLABELLED
        )
        return {"image": augment.colour_jitter(pixels, self.setup.colour, settings, colour_seed), "mask": mask[..., 0]}

    def eval_transform(self, record: Tensors) -> Tensors:
        """A large image is judged by its centre."""
        mask = tf.io.decode_png(record["mask"], 1)[..., 0]
        canvas = tuple(self.setup.study["whole"])
        shift = tf.minimum(tf.floor((np.array(canvas, np.float32) - augment.size_of(mask)) / 2), 0)
        view = augment.View(canvas, tf.ones(2), shift)
        return {"image": augment.to_uint8(view.image(record["image"])), "mask": view.labels(mask, UNLABELLED)}

    def _cell_shares(self, mask: tf.Tensor) -> tf.Tensor:
        """[B, h, w, C]: each class's share of each cell. Scoring cells, not pixels, saves most of the loss's cost."""
        count, height, width = mask.shape
        stride = self.model.head.stride
        bins = self.classes + 1
        cell = (np.arange(height) // stride)[:, None] * (width // stride) + np.arange(width) // stride
        cells = int(cell.max()) + 1
        first = (tf.range(count)[:, None, None] * cells + cell.astype(np.int32)) * bins
        slots = first + tf.minimum(tf.cast(mask, tf.int32), self.classes)
        shares = tf.math.unsorted_segment_sum(tf.fill(mask.shape, 1 / stride**2), slots, count * cells * bins)
        return tf.reshape(shares, (count, height // stride, width // stride, bins))[..., :-1]

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        target = self._cell_shares(batch["mask"])
        log_probabilities = tf.nn.log_softmax(self.model(batch["image"], training=True))
        target, log_probabilities = (tf.reshape(x, (x.shape[0], -1, self.classes)) for x in (target, log_probabilities))
        # Dividing by all cells, labelled or not, gives a blank image a loss of zero.
        losses = {"pixels": -tf.linalg.matvec(tf.reduce_mean(target * log_probabilities, 1), self.class_weights)}
        if self.setup.train.dice:
            predicted = tf.exp(log_probabilities)
            truth = tf.reduce_sum(target, 1)
            overlap = tf.reduce_sum(predicted * target, 1)
            claimed = tf.reduce_sum(predicted * tf.reduce_sum(target, 2, keepdims=True), 1)
            is_present = tf.cast(truth > 0, tf.float32)
            misses = is_present * (1 - (2 * overlap + 1) / (claimed + truth + 1))
            losses["dice"] = (
                self.setup.train.dice * tf.reduce_sum(misses, 1) / tf.maximum(tf.reduce_sum(is_present, 1), 1)
            )
        return losses

    def eval_step(self, batch: Tensors) -> Tensors:
        target = self._cell_shares(batch["mask"])
        predicted = tf.one_hot(tf.argmax(self.model(batch["image"]), 3), self.classes)
        overlap = tf.reduce_sum(predicted * target, (1, 2))
        claimed = tf.reduce_sum(predicted * tf.reduce_sum(target, 3, keepdims=True), (1, 2))
        return {"overlap": overlap, "union": claimed + tf.reduce_sum(target, (1, 2)) - overlap}

    def score(self, measured: Arrays) -> dict[str, float]:
        overlap = measured["overlap"].sum(0)
        union = measured["union"].sum(0)
        return {"score": float(np.mean(overlap[union > 0] / union[union > 0])) if union.any() else 0.0}

    def _logits(self, image: tf.Tensor) -> tf.Tensor:
        """[B, H, W, C], but for an image beyond `max_side` at a size that fits in memory."""
        size = seen = judged = tf.shape(image)[1:3]
        if side := self.setup.label_encoding["max_side"]:
            seen, judged = (augment.within(size, limit) for limit in (side, max(side, 1024)))
            image = augment.resize(image, seen)
        padded = augment.pad_to_multiple(image, MULTIPLE)
        logits = self.model(padded)
        if self.model.head.stride > 1:
            logits = tf.image.resize(logits, tf.shape(padded)[1:3])
        logits = logits[:, : seen[0], : seen[1]]
        return tf.image.resize(logits, judged) if side else logits

    def serve(self, image: tf.Tensor) -> Tensors:
        return self.postprocess({"probabilities": self._logits(image)}, image)  # the softmax would change no label

    def probabilities(self, image: tf.Tensor) -> Tensors:
        return {"probabilities": tf.nn.softmax(self._logits(image))}

    def postprocess(self, probabilities: Tensors, image: tf.Tensor) -> Tensors:
        labels = tf.argmax(probabilities["probabilities"], 3, tf.int32)
        return {"labels": augment.resize_nearest(labels, image) if self.setup.label_encoding["max_side"] else labels}

    def check_parity(self, expected: Arrays, actual: Arrays) -> str | None:
        differing = int(np.sum(expected["labels"] != actual["labels"]))
        return f"{differing} labels differ" if differing > max(2, (1 - AGREEMENT) * expected["labels"].size) else None

    def picture(self, example: Arrays) -> Image.Image:
        return drawing.overlay_labels(Image.fromarray(example["image"]), example["mask"], drawing.palette(self.classes))


LEARNER = SemanticLearner
