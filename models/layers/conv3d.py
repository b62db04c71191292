"""The 3D convolution of a volume [B, h, w, D, C], and its transpose."""

import functools

import keras
import numpy as np
import tensorflow as tf

from striate.models.layers.batch_norm import BatchNormLayer, NormMode
from striate.models.layers.custom_gradient import Forward, with_gradient
from striate.models.layers.functional import shape_of


class Conv3D(BatchNormLayer):
    """3 x 3 x 3, with batch norm and ReLU. At stride 2 it halves a volume with even sides, or if `up` doubles it."""

    def __init__(self, name: str, inputs: int, outputs: int, mode: NormMode, stride: int = 1, up: bool = False) -> None:
        super().__init__(name=name)
        self.stride = stride
        self.up = up
        initializer = keras.initializers.RandomNormal(stddev=np.sqrt(1 / (27 * inputs)))
        widths = (outputs, inputs) if up else (inputs, outputs)
        self.kernel = self.variable(f"{name}.weight", (3, 3, 3, *widths), initializer)
        self.add_norm(f"{name}.bn", outputs, mode)
        self.built = True

    def call(self, x: tf.Tensor, skip: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """A transpose needs `skip`, which has its output's shape and is added before the ReLU."""
        convolve: Forward = functools.partial(_conv3d, stride=self.stride, shape=shape_of(skip) if self.up else None)
        if self.uses_batch_statistics(training):
            if "CPU" in self.kernel.value.device:
                convolve = _with_planar_gradient(convolve, self.stride, self.up)
            x = convolve(x, tf.cast(tf.convert_to_tensor(self.kernel.value), x.dtype))
            x = tf.reshape(self.normalise(tf.reshape(x, (x.shape[0], -1, *x.shape[3:]))), x.shape)
        else:
            scale, bias = self.fold_norm()
            kernel = self.kernel.value * (scale[:, None] if self.up else scale)
            x = convolve(x, tf.cast(kernel, x.dtype)) + tf.cast(bias, x.dtype)
        return tf.nn.relu(x if skip is None else x + skip)


def _conv3d(x: tf.Tensor, kernel: tf.Tensor, stride: int, shape: list | None = None) -> tf.Tensor:
    """Transposed, if the output's `shape` is given."""
    strides = [1, stride, stride, stride, 1]
    return tf.nn.conv3d_transpose(x, kernel, shape, strides) if shape else tf.nn.conv3d(x, kernel, strides, "SAME")


def _with_planar_gradient(convolve: Forward, stride: int, up: bool) -> Forward:
    """Computes the kernel gradient as a 2D convolution's, by stacking three neighbouring rows as channels.

    oneDNN uses its reference code for a 3D kernel's gradient, which makes a whole step over ten times slower.
    """

    def gradients(x: tf.Tensor, kernel: tf.Tensor, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        fine, coarse = (dy, x) if up else (x, dy)
        count, height, width, levels, depth = fine.shape
        outputs = kernel.shape[4]
        rows = tf.pad(tf.reshape(fine, (count, height, -1)), [[0, 0], [2 - stride, stride], [0, 0]])
        rows = [tf.gather(rows, np.arange(top, top + height, stride), axis=1) for top in range(3)]
        planes = tf.concat([tf.reshape(row, (-1, width, levels, depth)) for row in rows], 3)
        flat = tf.reshape(coarse, (-1, *coarse.shape[2:]))
        d_planes = tf.compat.v1.nn.conv2d_backprop_filter(
            planes, (3, 3, 3 * depth, outputs), flat, [1, stride, stride, 1], "SAME"
        )
        d_kernel = tf.transpose(tf.reshape(d_planes, (3, 3, 3, depth, outputs)), (2, 0, 1, 3, 4))
        return _conv3d(dy, kernel, stride, None if up else x.shape.as_list()), d_kernel

    return with_gradient(convolve, gradients)
