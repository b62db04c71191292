"""A backbone's embedding, followed by one linear layer or a shallow head."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone, Pyramid
from striate.models.layers.dense import Dense
from striate.models.network import Network, serializable
from striate.models.shallow_heads import ShallowHead


class ClassifierOutputs(NamedTuple):
    """All float32."""

    logits: tf.Tensor  # [B, C]
    embedding: tf.Tensor  # [B, D]
    auxiliary_logits: list[tf.Tensor]  # only in training, and only if the backbone has auxiliary heads


@serializable
class Classifier(Network):
    def __init__(self, backbone: Backbone, classes: int, head: ShallowHead | None = None, dropout: float = 0.0) -> None:
        super().__init__("classifier")
        self.backbone = backbone
        self.classes = classes
        self.logits = head or Dense("head.logits", backbone.embedding_size, classes, stddev=0.01)
        self.auxiliaries = [
            Dense(f"head.aux{index}", branch.size, classes, stddev=0.01)
            for index, branch in enumerate(backbone.auxiliary_heads)
        ]
        self.dropout = keras.layers.Dropout(dropout)
        self.built = True

    def arguments(self) -> dict[str, Any]:
        head = self.logits if isinstance(self.logits, ShallowHead) else None
        return {"backbone": self.backbone, "classes": self.classes, "head": head, "dropout": self.dropout.rate}

    def call(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Float32 logits [B, C]."""
        embedding = self._embed(self.backbone(pixels), training)
        return tf.cast(self.logits(self.dropout(embedding)), tf.float32)

    def forward(self, pixels: tf.Tensor, keep: tf.Tensor | None = None, training: bool = False) -> ClassifierOutputs:
        """Every output. The training loop passes its own scaled dropout mask, `keep` [B, D], so that it can resume."""
        with self.scope():
            pyramid = self.backbone(pixels, training=training)
            embedding = self._embed(pyramid, training)
            logits = self.logits(embedding if keep is None else embedding * tf.cast(keep, embedding.dtype))
            auxiliary = [head(pyramid[-1 - index]) for index, head in enumerate(self.auxiliaries) if training]
        return ClassifierOutputs(
            tf.cast(logits, tf.float32), tf.cast(embedding, tf.float32), [tf.cast(x, tf.float32) for x in auxiliary]
        )

    def _embed(self, pyramid: Pyramid, training: bool) -> tf.Tensor:
        assert self.backbone.top is not None
        return self.backbone.top(pyramid[self.backbone.coarsest_level], training=training)
