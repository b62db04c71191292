"""The activations that `model.activation` names, and MobileNet's own."""

import functools
from collections.abc import Callable

import keras
import tensorflow as tf

Activation = Callable[[tf.Tensor], tf.Tensor]


def hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    # Not `x + 3`: tf2onnx mistakes a scalar added to a convolution for its bias, and crashes.
    return tf.nn.relu6(x - -3.0) * (1 / 6)


def hard_swish(x: tf.Tensor) -> tf.Tensor:
    return x * hard_sigmoid(x)


def maxout(x: tf.Tensor) -> tf.Tensor:
    """The larger of two linear pieces (Goodfellow and others, 2013). The layer before it computes both."""
    return tf.maximum(x[..., ::2], x[..., 1::2])


class PReLU(keras.Layer):
    """A leaky ReLU that learns each channel's slope (He and others, 2015)."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__()
        self.slope = self.add_weight(
            name=f"{name}.slope", shape=(width,), initializer=keras.initializers.Constant(0.25)
        )
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(x) - tf.nn.relu(-x) * tf.cast(self.slope, x.dtype)


FIXED: dict[str, Activation] = {
    "relu": tf.nn.relu,
    "leaky_relu": functools.partial(tf.nn.leaky_relu, alpha=0.1),
    "elu": tf.nn.elu,
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "maxout": maxout,
}


def resolve(kind: Activation | str | None, name: str, width: int) -> Activation | None:
    """Resolves the activation of the layer `name`. A function is returned unchanged."""
    if not isinstance(kind, str):
        return kind
    return PReLU(name, width) if kind == "prelu" else FIXED[kind]


def outputs_per_unit(kind: Activation | str | None) -> int:
    """How many linear outputs make one unit."""
    return 2 if kind == "maxout" else 1


def standalone(kind: str, name: str, width: int) -> Activation | None:
    """An activation with no linear layer before it, as after a residual sum. Maxout becomes the identity there."""
    return None if kind == "maxout" else resolve(kind, name, width)


def he_gain(kind: Activation | str | None) -> float:
    """The variance gain of He initialisation: 2 compensates for the half of the signal that a rectifier drops."""
    return 1.0 if kind in ("tanh", "maxout") else 2.0
