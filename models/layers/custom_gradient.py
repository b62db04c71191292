"""Gives a convolution a gradient of its own, without keeping its model in memory."""

import weakref
from collections.abc import Callable

import tensorflow as tf

Forward = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # from the input and the kernel
# From those and the output's gradient.
Backward = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def with_gradient(forward: Forward, backward: Backward) -> Forward:
    """`backward` returns the gradients of the input and the kernel. It must hold no tensor of its own.

    TensorFlow keeps every traced gradient function until the process ends. One that held a tensor would keep that
    tensor's graph, and with it the model's weights and the optimiser's state.
    """

    @tf.custom_gradient
    def wrapped(x: tf.Tensor, kernel: tf.Tensor) -> tuple:
        saved_x = _reference(x)
        saved_kernel = _reference(kernel)
        return forward(x, kernel), lambda dy: backward(saved_x(), saved_kernel(), dy)

    return wrapped


def _reference(tensor: tf.Tensor) -> Callable[[], tf.Tensor]:
    """Weak for a symbolic tensor, which lives as long as its graph does."""
    return weakref.ref(tensor) if tf.is_symbolic_tensor(tensor) else lambda: tensor
