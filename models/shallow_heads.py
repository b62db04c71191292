"""Classifiers on fixed features, whose weights are fitted directly instead of by the training loop.

B batch, D features, C classes, N stored examples.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from striate.models.layers.variables import WeightedLayer
from striate.models.network import serializable

HIDDEN_UNITS = 100
NEIGHBOURS = 5
PCA_COMPONENTS = 128


@serializable
class ShallowHead(WeightedLayer):
    """`softmax` and `hinge` are linear; `mlp` has a hidden layer; `knn` votes; `template` correlates."""

    def __init__(self, kind: str, features: int, classes: int, examples: int) -> None:
        super().__init__(name="head", dtype="float32")
        self.kind = kind
        inner = {"mlp": HIDDEN_UNITS, "knn": min(PCA_COMPONENTS, features)}.get(kind)
        widths = {"hidden": (features, inner)} if inner else {}
        widths["scores"] = (inner or features, examples if kind == "knn" else classes)
        shapes: dict[str, tuple[int, ...]] = {f"{name}.weight": pair for name, pair in widths.items()}
        shapes |= {f"{name}.bias": pair[1:] for name, pair in widths.items()}
        shapes |= {"labels": (examples,)} if kind == "knn" else {}
        self.parts = {name: self.variable(f"head.{name}", shape, "zeros", False) for name, shape in shapes.items()}
        self.features = features
        self.classes = classes
        self.examples = examples
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"kind": self.kind, "features": self.features, "classes": self.classes, "examples": self.examples}

    def fill(self, fitted: dict[str, np.ndarray]) -> None:
        for name, part in self.parts.items():
            part.assign(fitted[name].astype(np.float32))

    def _linear(self, name: str, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(x @ self.parts[f"{name}.weight"].value, self.parts[f"{name}.bias"].value)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """Logits [B, C]."""
        if self.kind == "template":
            x -= tf.reduce_mean(x, 1, keepdims=True)
            x *= tf.math.rsqrt(tf.reduce_sum(x * x, 1, keepdims=True) + 1e-12)
        elif self.kind in ("mlp", "knn"):
            x = self._linear("hidden", x)
        scores = self._linear("scores", tf.nn.relu(x) if self.kind == "mlp" else x)
        if self.kind != "knn":
            return scores
        # Here the scores are [B, N], and fall with the distance from each stored example.
        count = min(NEIGHBOURS, scores.shape[1])
        labels = tf.gather(self.parts["labels"].value, tf.math.top_k(scores, count).indices)
        votes = tf.cast(tf.equal(labels[..., None], np.arange(self.classes, dtype=np.float32)), tf.float32)
        nearness = 1 + 1e-2 * 0.5 ** np.arange(count, dtype=np.float32)[:, None]  # breaks ties
        return tf.math.log(tf.reduce_sum(votes * nearness, 1) + 1e-2)
