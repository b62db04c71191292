"""How a multi-label classifier is trained and served: as a classifier, with a sigmoid for each class.

B batch, N images, C classes.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from striate.components.tasks.classification import shallow
from striate.components.tasks.classification.training import ClassificationLearner, ClassificationStats
from striate.components.tasks.learner import WARM_START_EXAMPLES, Arrays, Setup, Tensors
from striate.components.tasks.ranking import average_precisions, mean_ap
from striate.models.backbones.base import Backbone
from striate.models.classifier import Classifier
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.dense import Dense

MIN_SHARE = 1e-4


class MultilabelLearner(ClassificationLearner):
    """A record's `label` lists its classes' indexes. A batch's is 0 or 1 for each class, [B, C]."""

    @staticmethod
    def dataset_stats(summaries: list[Any], setup: Setup, backbone: Backbone) -> ClassificationStats:
        indexes = np.array([index for summary in summaries for index in summary], int)
        shares = np.bincount(indexes, minlength=len(setup.classes)) / len(summaries)
        return ClassificationStats(fitted=min(len(summaries), WARM_START_EXAMPLES), shares=shares.tolist())

    @staticmethod
    def typical_summary(setup: Setup) -> Any:
        return []

    def build_model(self, backbone: Backbone, norm_mode: NormMode) -> Classifier:
        model = super().build_model(backbone, norm_mode)
        assert isinstance(model.logits, Dense)
        if any(self.stats.shares):  # the bias starts at each class's log odds
            shares = np.clip(self.stats.shares, MIN_SHARE, 1 - MIN_SHARE)
            model.logits.bias.assign(np.log(shares / (1 - shares)))
        return model

    def batch_label(self, stored: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.one_hot(stored, len(self.labels.classes)), 0)

    def targets(self, labels: tf.Tensor, smoothing: float = 0.0) -> tf.Tensor:
        return labels * (1 - smoothing) + smoothing / 2

    def example_weights(self, targets: tf.Tensor) -> tf.Tensor:
        """Each class has a threshold of its own, so rare ones need no weight."""
        return tf.ones_like(targets[:, 0])

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)

    def cross_entropy(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), 1)

    def fit_probe(self, features: np.ndarray, labels: np.ndarray) -> Arrays:
        return shallow.fit_labels(features, labels, np.array(self.stats.shares))

    def eval_step(self, batch: Tensors) -> Tensors:
        logits = self.model.forward(self.network_input(batch)).logits
        return {"logits": logits, "label": batch["label"], "loss": self._loss(batch["label"], logits)}

    def validation_metrics(self, outputs: Arrays) -> dict[str, float]:
        truth = outputs["label"] > 0
        precisions = average_precisions(truth, outputs["logits"])(np.ones(len(truth)))
        squared_errors = (self.probabilities(outputs["logits"]).numpy() - truth) ** 2
        return {
            "mean_ap": mean_ap(precisions),
            "loss": float(outputs["loss"].mean()),
            "score": float(1 - squared_errors.mean()),  # from the Brier score, which a small split measures better
        }


LEARNER = MultilabelLearner
