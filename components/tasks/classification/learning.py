"""How a classifier is trained and served.

B batch, C classes, D embedding size.
"""

import warnings
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import tensorflow as tf

from striate.components.mirror import mirrored
from striate.components.training import augment
from striate.components.training.learner import Arrays, Learner, Noise, Setup, Tensors
from striate.models.classifier import Classifier

PROBE_C = 0.03  # the inverse L2 strength of the head's warm start, on standardised features


class ClassificationLearner(Learner):
    class_axes: ClassVar = {"head.logits.weight": (1,), "head.logits.bias": (0,)}

    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        super().__init__(setup, replicas)
        self.model = Classifier(self.build_backbone(), len(setup.classes))
        # The whole image is squeezed to a square, since a centre crop could cut away what the label is about.
        self.canvas = (setup.image_size, setup.image_size)

    def training_example(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings, size = self.setup.augment, augment.size_of(record["image"])
        view_seed, turn_seed, colour_seed, mix_seed = augment.seeds(seed, 4)
        view = augment.random_view(size, self.setup.image_size / size, self.canvas, settings, view_seed)
        label = record["label"]
        if settings.flip:
            twin = tf.gather(np.array(mirrored(self.setup.classes), np.int64), label)
            view = view._replace(flip=view.flip & (twin >= 0))
            label = tf.where(view.flip, twin, label)
        pixels = augment.rotated(view.image(record["image"]), settings.rotation, turn_seed)
        example = {"image": augment.recoloured(pixels, self.setup.colour, settings, colour_seed), "label": label}
        if settings.mixup:
            pair = tf.random.stateless_gamma([2], mix_seed, settings.mixup) + 1e-20
            example["own_share"] = tf.reduce_max(pair) / tf.reduce_sum(pair)  # Beta(alpha, alpha), folded
        return example

    def plain_example(self, record: Tensors) -> Tensors:
        return {
            "image": augment.as_bytes(augment.resize(record["image"][None], self.canvas)[0]),
            "label": record["label"],
        }

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        count, smoothing, dropout = len(self.setup.classes), self.setup.train.label_smoothing, self.setup.model.dropout
        pixels, target = batch["image"], tf.one_hot(batch["label"], count) * (1 - smoothing) + smoothing / count
        if "own_share" in batch:
            partner = np.minimum(np.arange(pixels.shape[0]) ^ 1, pixels.shape[0] - 1)  # neighbours share a device
            pixels, own = tf.cast(pixels, tf.float32), batch["own_share"][:, None]
            pixels = own[..., None, None] * pixels + (1 - own[..., None, None]) * tf.gather(pixels, partner)
            target = own * target + (1 - own) * tf.gather(target, partner)
        keep = (
            tf.cast(noise.uniform(self.backbone.embedding_size) >= dropout, tf.float32) / (1 - dropout)
            if dropout
            else None
        )
        logits, _ = self.model(pixels, keep, training=True)
        return {"class": tf.nn.softmax_cross_entropy_with_logits(target, logits)}

    def measure(self, batch: Tensors) -> Tensors:
        logits, _ = self.model(batch["image"])
        target = tf.one_hot(batch["label"], len(self.setup.classes))
        return {
            "accuracy": tf.cast(tf.argmax(logits, 1) == batch["label"], tf.float32),
            "loss": tf.nn.softmax_cross_entropy_with_logits(target, logits),
            # From the Brier score. On a small split accuracy is too coarse, and one outlier rules the loss.
            "score": 1 - tf.reduce_sum(tf.square(tf.nn.softmax(logits) - target), 1) / 2,
        }

    def score(self, measured: Arrays) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in measured.items()}

    def serve(self, image: tf.Tensor) -> Tensors:
        logits, embedding = self.model(augment.resize(image, self.canvas))
        return {"probabilities": tf.nn.softmax(logits), "embedding": embedding}

    def warm_start(self, batches: Iterable[Tensors]) -> None:
        """Solves for the last layer outright. One forward pass then gives most of what epochs of updates would."""
        if not self.setup.train.head_warmup:
            return
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        embed = tf.function(lambda pixels: self.model(pixels)[1], autograph=False)
        seen = [(embed(batch["image"])[batch["is_real"]], batch["label"][batch["is_real"]]) for batch in batches]
        features, labels = (np.concatenate(parts) for parts in zip(*seen, strict=True))
        if len(set(labels)) < 2:
            return
        # Rarely active features are not blown up to unit variance: they would give huge weights.
        mean, spread = features.mean(0), np.sqrt(features.var(0) + 0.1 * features.var(0).mean() + 1e-12)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(C=PROBE_C * max(1, 300 / len(labels)), max_iter=60).fit(
                (features - mean) / spread, labels
            )
        kernel, bias = fitted.coef_.T, fitted.intercept_
        if kernel.shape[1] == 1:  # two classes are fitted as one logit
            kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
        placed = np.eye(len(self.setup.classes))[fitted.classes_]  # a class may have no training image
        self.model.logits.kernel.assign(kernel / spread[:, None] @ placed)
        self.model.logits.bias.assign((bias - (mean / spread) @ kernel) @ placed - 20 * (1 - placed.sum(0)))


LEARNER = ClassificationLearner
