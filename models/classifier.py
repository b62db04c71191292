"""A backbone's embedding, followed by one linear layer or a shallow head."""

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone
from striate.models.layers.dense import Dense


class Classifier(keras.Model):
    def __init__(self, backbone: Backbone, classes: int, head: keras.Layer | None = None) -> None:
        super().__init__(name="classifier", autocast=False)
        self.backbone = backbone
        self.logits = head or Dense("head.logits", backbone.embedding_size, classes, stddev=0.01)
        self.auxiliaries = [
            Dense(f"head.aux{i}", tap.size, classes, stddev=0.01) for i, tap in enumerate(backbone.auxiliary_heads)
        ]
        self.built = True

    def call(self, pixels: tf.Tensor, keep: tf.Tensor | None = None, training: bool = False) -> list[tf.Tensor]:
        """Logits [B, C], embeddings [B, D] and, in training, each auxiliary head's logits, all in float32.

        `keep` [B, D] is the scaled dropout mask.
        """
        pyramid = self.backbone(pixels)
        assert self.backbone.top is not None
        embedding = self.backbone.top(pyramid[max(pyramid)])
        logits = self.logits(embedding if keep is None else embedding * tf.cast(keep, embedding.dtype))
        others = [head(pyramid[-1 - index]) for index, head in enumerate(self.auxiliaries) if training]
        return [tf.cast(x, tf.float32) for x in (logits, embedding, *others)]
