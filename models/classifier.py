"""A backbone's embedding, followed by one linear layer."""

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone
from striate.models.layers import Dense


class Classifier(keras.Model):
    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(name="classifier", autocast=False)
        self.backbone = backbone
        self.logits = Dense("head.logits", backbone.embedding_size, classes, spread=0.01)
        self.built = True

    def call(
        self, pixels: tf.Tensor, keep: tf.Tensor | None = None, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits [B, C] and embeddings [B, D] in float32. `keep` [B, D] is the scaled dropout mask."""
        pyramid = self.backbone(pixels)
        assert self.backbone.top is not None
        embedding = self.backbone.top(pyramid[max(pyramid)])
        logits = self.logits(embedding if keep is None else embedding * tf.cast(keep, embedding.dtype))
        return tf.cast(logits, tf.float32), tf.cast(embedding, tf.float32)
