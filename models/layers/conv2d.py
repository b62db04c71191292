"""The 2D convolution layer, with its batch norm and activation."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.layers import activations
from striate.models.layers.activations import Activation
from striate.models.layers.batch_norm import BatchNormLayer, NormMode
from striate.models.layers.convolution import conv2d


class Conv(BatchNormLayer):
    """A convolution with symmetric padding, then batch norm (named by `norm`) or a bias, then an activation.

    Unless batch statistics are in use, the norm is folded into the kernel, which saves a pass over the
    feature map in each direction. Gradients still reach the norm's scale and offset through the fold.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        outputs: int,
        size: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        depthwise: bool = False,
        padded: bool = True,
        norm: str | None = None,
        norm_mode: NormMode = "train",
        activation: Activation | str | None = None,
        kernel: Any = None,
        bias: float | None = 0.0,
        gamma: float = 1.0,
    ) -> None:
        super().__init__(name=name)
        self.stride = stride
        self.dilation = dilation
        self.depthwise = depthwise
        self.activation = activations.resolve(activation, name, outputs)
        self.padding = dilation * (size // 2) if padded else 0
        outputs *= activations.outputs_per_unit(activation)
        stddev = np.sqrt(activations.he_gain(activation) / (size * size * (1 if depthwise else inputs)))
        shape = (size, size, inputs, outputs // inputs if depthwise else outputs)
        self.kernel = self.variable(f"{name}.weight", shape, kernel or keras.initializers.RandomNormal(stddev=stddev))
        if norm:
            self.add_norm(norm, outputs, norm_mode, gamma, bias or 0.0)
        elif bias is None:
            self.bias = None
        else:
            self.bias = self.variable(f"{name}.bias", (outputs,), keras.initializers.Constant(bias))
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        kernel = self.kernel.value
        bias = None if self.bias is None else self.bias.value
        if self.uses_batch_statistics(training):
            x = self.normalise(self._convolve(x, kernel, True))
        else:
            if self.norm_mode:
                scale, bias = self.fold_norm()
                kernel = kernel * (tf.reshape(scale, kernel.shape[2:]) if self.depthwise else scale)
            x = self._convolve(x, kernel, training and self.trainable)
            x = x if bias is None else tf.nn.bias_add(x, tf.cast(bias, x.dtype))
        return self.activation(x) if self.activation else x

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor, is_learning: bool) -> tf.Tensor:
        options = {"depthwise": self.depthwise, "on_cpu": "CPU" in self.kernel.value.device, "is_learning": is_learning}
        return conv2d(x, kernel, self.stride, self.dilation, self.padding, **options)
