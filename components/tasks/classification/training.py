"""How a classifier is trained and served.

B batch, C classes, D embedding size.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from striate.components.features.placement import Placement, whole_pixels
from striate.components.tasks.class_balance import class_weights
from striate.components.tasks.classification import shallow
from striate.components.tasks.custom_loss import custom_loss
from striate.components.tasks.learner import (
    WARM_START_EXAMPLES,
    Arrays,
    AveragingLearner,
    CachingLearner,
    DatasetStats,
    Noise,
    Setup,
    Tensors,
)
from striate.components.train import augment
from striate.models.backbones import entry_for
from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.classifier import Classifier
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.resizing import resize
from striate.models.shallow_heads import ShallowHead

AUXILIARY_WEIGHT = 0.3
TRANSFORMER_HEAD_RATE = 0.2
SOFTENING = 0.15


class ClassificationStats(DatasetStats):
    fitted: int = 0  # the number of examples that a shallow head is fitted to
    shares: list[float] = []  # each class's share of the training images


class ClassificationLearner(AveragingLearner, CachingLearner):
    stats: ClassificationStats
    model: Classifier
    stats_type = ClassificationStats
    class_axes: ClassVar = {
        f"head.{name}.{part}": axes
        for name in ("logits", "aux0", "aux1")
        for part, axes in (("weight", (1,)), ("bias", (0,)))
    }

    @property
    def canvas(self) -> tuple[int, int]:
        """The whole image is resized to a square, since a centre crop could cut away what the label is about."""
        return self.setup.image_size, self.setup.image_size

    @property
    def train_canvas(self) -> tuple[int, int]:
        return self.canvas

    @property
    def class_weights(self) -> np.ndarray:
        """A user's own loss is taken as it is."""
        settings = self.setup.train
        return class_weights(self.stats.shares, 0 if settings.loss else settings.class_balance)

    @property
    def needs_updates(self) -> bool:
        """On a frozen transformer the warm-up solves the whole problem, unless settings ask for what it cannot do."""
        setup = self.setup
        settings = setup.train
        is_probe = entry_for(setup.model.backbone).is_transformer and not self.backbone.trainable_weights
        is_plain = not (settings.steps or settings.loss or settings.label_smoothing or setup.augment.mixup)
        is_solved = is_probe and is_plain and settings.head_warmup and self.stats.fitted < WARM_START_EXAMPLES
        return super().needs_updates and not is_solved

    @property
    def _tunes_transformer(self) -> bool:
        return self.setup.has_pretrained_transformer and bool(self.setup.model.tuned_blocks)

    @property
    def head_rate(self) -> float:
        """DINOv2's embedding is long and much alike for all images, so at the full rate the logits swing together."""
        return TRANSFORMER_HEAD_RATE if self._tunes_transformer else 1.0

    @staticmethod
    def backbone_options(setup: Setup) -> BackboneOptions:
        return BackboneOptions(top=True)

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> ClassificationStats:
        shares = np.bincount(summaries, minlength=len(setup.classes)) / len(summaries)
        return ClassificationStats(fitted=min(len(summaries), WARM_START_EXAMPLES), shares=shares.tolist())

    @staticmethod
    def typical_summary(setup: Setup) -> int:
        return 0

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> Classifier:
        settings = self.setup.model
        classes = len(self.labels.classes)
        if settings.head == "trained":
            return Classifier(backbone, classes, dropout=settings.dropout)
        head = ShallowHead(settings.head, backbone.embedding_size, classes, self.stats.fitted)
        model = Classifier(backbone, classes, head)
        model.trainable = False
        return model

    def train_placement(self, summary: Any, zoom: np.ndarray) -> Placement:
        return Placement(self.canvas, whole_pixels(zoom * self.canvas))

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, rotation_seed, colour_seed, mixup_seed = augment.seeds(seed, 4)
        view = self.train_view(record, self.setup.image_size / size, view_seed)
        view, indexes = augment.flip_labels(view, record["label"], self.labels.classes)
        label = self.batch_label(indexes)
        pixels = augment.random_rotation(view.image(record["image"]), settings.rotation, rotation_seed)
        if "placement" in record:  # the network sees only the cached features, so the pixels are just for the report
            return {"image": augment.to_uint8(pixels), "label": label}
        example = {"image": augment.colour_jitter(pixels, self.setup.colour, settings, colour_seed), "label": label}
        if settings.mixup:
            # Beta(alpha, alpha) from two gamma draws, folded so that an example keeps the larger share.
            pair = tf.random.stateless_gamma([2], mixup_seed, settings.mixup) + 1e-20
            example["mixup_weight"] = tf.reduce_max(pair) / tf.reduce_sum(pair)
        return example

    def eval_transform(self, record: Tensors) -> Tensors:
        pixels = resize(record["image"][None], self.canvas)[0]
        return {"image": augment.to_uint8(pixels), "label": self.batch_label(record["label"])}

    # What differs when an image can have several labels

    def batch_label(self, stored: tf.Tensor) -> tf.Tensor:
        """A record's `label` in the static shape that a batch needs."""
        return stored

    def targets(self, labels: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
        """[B, C], from a batch's labels."""
        classes = len(self.labels.classes)
        return tf.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes

    def example_weights(self, targets: tf.Tensor) -> tf.Tensor:
        return tf.linalg.matvec(targets, self.class_weights)

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)

    def cross_entropy(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax_cross_entropy_with_logits(targets, logits)

    def fit_probe(self, features: np.ndarray, labels: np.ndarray) -> Arrays | None:
        """The last layer's `scores.weight` and `scores.bias` for these embeddings, if they can be fitted."""
        if len(set(labels)) < 2:
            return None
        # These may be a sample that is more even than the whole split. The weights make up for that too.
        weights = (self.class_weights * self.stats.shares)[labels] / np.bincount(labels)[labels] * len(labels)
        return shallow.fit("softmax", features, labels, len(self.setup.classes), len(labels), self.setup.seed, weights)

    # Losses and outputs

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        pixels = self.network_input(batch)
        targets = self.targets(batch["label"], self.setup.train.label_smoothing)
        if "mixup_weight" in batch:
            pixels, targets = _mixup(pixels, targets, batch["mixup_weight"])
        keep = None
        if rate := self.setup.model.dropout:
            keep = noise.dropout_mask(self.backbone.embedding_size, rate)
        outputs = self.model.forward(pixels, keep, training=True)
        weights = self.example_weights(targets)
        losses = {"class": weights * self._loss(targets, outputs.logits)}
        if outputs.auxiliary_logits:
            auxiliary = [self._loss(targets, logits) for logits in outputs.auxiliary_logits]
            losses["auxiliary"] = AUXILIARY_WEIGHT * weights * tf.add_n(auxiliary)
        return losses

    def _loss(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if self.setup.train.loss:
            return custom_loss(self.setup.train.loss, targets, logits)
        return self.cross_entropy(targets, logits)

    def eval_step(self, batch: Tensors) -> Tensors:
        logits = self.model.forward(self.network_input(batch)).logits
        targets = self.targets(batch["label"])
        return {
            "accuracy": tf.cast(tf.argmax(logits, 1) == batch["label"], tf.float32),
            "loss": self._loss(targets, logits),
            # From the Brier score. On a small split accuracy is too coarse, and one outlier dominates the loss.
            "score": 1 - tf.reduce_sum(tf.square(tf.nn.softmax(logits) - targets), 1) / 2,
            "weight": self.example_weights(targets),
        }

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        """The loss and the score weigh classes as training does."""
        weights = outputs["weight"] + 1e-6  # a class without training images has none
        weighted = {name: float(np.average(outputs[name], weights=weights)) for name in ("loss", "score")}
        return {"accuracy": float(outputs["accuracy"].mean()), **weighted}

    def serve(self, *views: tf.Tensor) -> Tensors:
        return self.soft_outputs(*views)

    def soft_outputs(self, image: tf.Tensor) -> Tensors:
        outputs = self.model.forward(resize(image, self.canvas))
        return {"probabilities": self.probabilities(outputs.logits), "embedding": outputs.embedding}

    @property
    def probe_size(self) -> tuple[int, int]:
        return self.canvas

    def probe(self, *views: tf.Tensor) -> Any:
        return self.model.forward(*views)

    def embed(self, batches: Iterable[Tensors]) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings [N, D] and the labels of `eval_dataset`'s batches."""
        embed = tf.function(lambda batch: self.model.forward(self.network_input(batch)).embedding, autograph=False)
        seen = [(embed(batch)[batch["is_real"]], batch["label"][batch["is_real"]]) for batch in batches]
        features, labels = (np.concatenate(parts) for parts in zip(*seen, strict=True))
        return features, labels

    def warm_start(self, batches: Iterable[Tensors]) -> None:
        """Fits the head as a linear probe. One forward pass then gives most of what epochs of updates would."""
        setup = self.setup
        head = self.model.logits
        if isinstance(head, ShallowHead):
            head.fill(shallow.fit(head.kind, *self.embed(batches), head.classes, head.examples, setup.seed))
        elif setup.is_pretrained and setup.train.head_warmup and (fitted := self.fit_probe(*self.embed(batches))):
            head.kernel.assign(fitted["scores.weight"])
            head.bias.assign(fitted["scores.bias"])

    def before_updates(self) -> None:
        """Softens a new head on a transformer that is to be tuned.

        A solved head has large weights on features that hardly vary. Where images all look alike, the first updates
        move those features enough to throw the logits far off.
        """
        if self._tunes_transformer and self.setup.model.weights == "imagenet":
            for weight in self.model.logits.weights:
                weight.assign(SOFTENING * weight)


def _mixup(pixels: tf.Tensor, targets: tf.Tensor, weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Mixes each example with its neighbour, which is on the same device however the batch is divided."""
    partner = np.minimum(np.arange(pixels.shape[0]) ^ 1, pixels.shape[0] - 1)
    pixels = tf.cast(pixels, tf.float32)
    weight = weight[:, None]
    pixels = weight[..., None, None] * pixels + (1 - weight[..., None, None]) * tf.gather(pixels, partner)
    return pixels, weight * targets + (1 - weight) * tf.gather(targets, partner)


LEARNER = ClassificationLearner
