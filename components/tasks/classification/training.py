"""How a classifier is trained and served.

B batch, C classes, D embedding size.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from striate.components.data.flip_pairs import flipped_classes
from striate.components.tasks.classification import shallow
from striate.components.tasks.learner import WARM_START_EXAMPLES, Arrays, Learner, Noise, Setup, Tensors
from striate.components.train import augment
from striate.models.classifier import Classifier
from striate.models.shallow_heads import ShallowHead

AUXILIARY_WEIGHT = 0.3


class ClassificationLearner(Learner):
    class_axes: ClassVar = {
        f"head.{name}.{part}": axes
        for name in ("logits", "aux0", "aux1")
        for part, axes in (("weight", (1,)), ("bias", (0,)))
    }

    def __init__(self, setup: Setup, replicas: int = 1) -> None:
        super().__init__(setup, replicas)
        backbone = self.build_backbone()
        classes = len(setup.classes)
        kind = setup.model.head
        head = None if kind == "trained" else ShallowHead(kind, backbone.embedding_size, classes, setup.study["fitted"])
        self.model = Classifier(backbone, classes, head)
        if head:
            self.model.trainable = False
        # The whole image is squeezed to a square, since a centre crop could cut away what the label is about.
        self.canvas = (setup.image_size, setup.image_size)

    @staticmethod
    def study(summaries: list[Any], setup: Setup) -> dict[str, Any]:
        return {} if setup.model.head == "trained" else {"fitted": min(len(summaries), WARM_START_EXAMPLES)}

    def train_transform(self, record: Tensors, seed: tf.Tensor) -> Tensors:
        settings = self.setup.augment
        size = augment.size_of(record["image"])
        view_seed, turn_seed, colour_seed, mix_seed = augment.seeds(seed, 4)
        view = augment.random_view(size, self.setup.image_size / size, self.canvas, settings, view_seed)
        label = record["label"]
        if settings.flip:
            twin = tf.gather(np.array(flipped_classes(self.setup.classes), np.int64), label)
            view = view._replace(flip=view.flip & (twin >= 0))
            label = tf.where(view.flip, twin, label)
        pixels = augment.random_rotation(view.image(record["image"]), settings.rotation, turn_seed)
        example = {"image": augment.colour_jitter(pixels, self.setup.colour, settings, colour_seed), "label": label}
        if settings.mixup:
            pair = tf.random.stateless_gamma([2], mix_seed, settings.mixup) + 1e-20
            example["own_share"] = tf.reduce_max(pair) / tf.reduce_sum(pair)  # Beta(alpha, alpha), folded
        return example

    def eval_transform(self, record: Tensors) -> Tensors:
        return {
            "image": augment.to_uint8(augment.resize(record["image"][None], self.canvas)[0]),
            "label": record["label"],
        }

    def losses(self, batch: Tensors, noise: Noise) -> Tensors:
        count = len(self.setup.classes)
        smoothing = self.setup.train.label_smoothing
        dropout = self.setup.model.dropout
        pixels = batch["image"]
        target = tf.one_hot(batch["label"], count) * (1 - smoothing) + smoothing / count
        if "own_share" in batch:
            partner = np.minimum(np.arange(pixels.shape[0]) ^ 1, pixels.shape[0] - 1)  # neighbours share a device
            pixels = tf.cast(pixels, tf.float32)
            own = batch["own_share"][:, None]
            pixels = own[..., None, None] * pixels + (1 - own[..., None, None]) * tf.gather(pixels, partner)
            target = own * target + (1 - own) * tf.gather(target, partner)
        keep = (
            tf.cast(noise.uniform(self.backbone.embedding_size) >= dropout, tf.float32) / (1 - dropout)
            if dropout
            else None
        )
        logits, _, *others = self.model(pixels, keep, training=True)
        own, *auxiliary = (tf.nn.softmax_cross_entropy_with_logits(target, x) for x in (logits, *others))
        return {"class": own} | ({"auxiliary": AUXILIARY_WEIGHT * tf.add_n(auxiliary)} if auxiliary else {})

    def eval_step(self, batch: Tensors) -> Tensors:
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

    def probabilities(self, image: tf.Tensor) -> Tensors:
        return self.serve(image)

    @property
    def probe_size(self) -> tuple[int, int]:
        return self.canvas

    def grad_cam(self, pixels: tf.Tensor) -> tuple[list[str], np.ndarray] | None:
        """Grad-CAM (Selvaraju and others, 2017) on the backbone's last map."""
        assert self.backbone.top is not None
        pyramid = self.backbone(pixels)
        features = pyramid[max(pyramid)]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(features)
            logits = self.model.logits(self.backbone.top(features))
            best = tf.reduce_max(logits, 1)
        if features.shape.rank != 4 or (gradient := tape.gradient(best, features)) is None:
            return None
        heat = np.sum(features.numpy() * gradient.numpy().mean((1, 2), keepdims=True), 3).clip(0)
        answers = [f"{self.setup.classes[row.argmax()]} ({row.max():.1%})" for row in tf.nn.softmax(logits).numpy()]
        return answers, heat / heat.max((1, 2), keepdims=True).clip(1e-12)

    def embed(self, batches: Iterable[Tensors]) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings and labels of plain examples."""
        embed = tf.function(lambda pixels: self.model(pixels)[1], autograph=False)
        seen = [(embed(batch["image"])[batch["is_real"]], batch["label"][batch["is_real"]]) for batch in batches]
        features, labels = (np.concatenate(parts) for parts in zip(*seen, strict=True))
        return features, labels

    def warm_start(self, batches: Iterable[Tensors]) -> None:
        """Solves for the last layer outright. One forward pass then gives most of what epochs of updates would."""
        setup = self.setup
        head = self.model.logits
        if setup.model.head != "trained":
            head.fill(shallow.fit(head.kind, *self.embed(batches), head.classes, head.examples, setup.seed))
        elif setup.is_pretrained and setup.train.head_warmup:
            features, labels = self.embed(batches)
            if len(set(labels)) > 1:
                fitted = shallow.fit("softmax", features, labels, len(setup.classes), len(labels), setup.seed)
                head.kernel.assign(fitted["scores.weight"])
                head.bias.assign(fitted["scores.bias"])


LEARNER = ClassificationLearner
