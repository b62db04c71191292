"""Fully convolutional segmenters. Each turns a backbone's pyramid into class logits at some stride.

B batch, H W pixels, C classes.
"""

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone, Pyramid
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import resize_like, shape_of
from striate.models.layers.variables import WeightedLayer

SKIP_LEVELS = {"fcn32s": (5,), "fcn16s": (5, 4), "fcn8s": (5, 4, 3)}


def _scores(name: str, inputs: int, classes: int, stddev: float = 0.01) -> Conv:
    return Conv(name, inputs, classes, kernel=keras.initializers.RandomNormal(stddev=stddev))


class Upsample(WeightedLayer):
    """A transposed convolution that starts as bilinear interpolation of each class."""

    def __init__(self, name: str, classes: int, factor: int, trainable: bool = True) -> None:
        super().__init__(name=name)
        self.factor = factor
        ramp = 1 - np.abs(np.arange(2 * factor) + 0.5 - factor) / factor
        kernel = np.einsum("y,x,io->yxio", ramp, ramp, np.eye(classes))
        self.kernel = self.variable(
            f"{name}.weight", kernel.shape, lambda shape, dtype: tf.constant(kernel, dtype), trainable
        )
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        sides = shape_of(x)
        shape = [sides[0], sides[1] * self.factor, sides[2] * self.factor, sides[3]]
        return tf.nn.conv2d_transpose(x, tf.cast(self.kernel.value, x.dtype), shape, self.factor, "SAME")


class SkipHead(keras.Layer):
    """FCN-32s, -16s and -8s (Long, Shelhamer and Darrell, 2015): scores from coarse to fine, summed."""

    stride = 1

    def __init__(self, channels: dict[int, int], classes: int, levels: tuple[int, ...]) -> None:
        super().__init__()
        self.levels = levels
        self.logits = _scores("head.logits", channels[5], classes)
        self.skips = [_scores(f"head.skip{level}", channels[level], classes, 1e-6) for level in levels[1:]]
        self.doublings = [Upsample(f"head.up{level}", classes, 2) for level in levels[1:]]
        self.last = Upsample("head.up", classes, 2 ** levels[-1], trainable=False)  # fixed, as in the paper
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> tf.Tensor:
        x = self.logits(pyramid[5])
        for level, skip, doubling in zip(self.levels[1:], self.skips, self.doublings, strict=True):
            x = doubling(x) + skip(pyramid[level])
        return self.last(x)


class DilatedHead(keras.Layer):
    """Scores the last stage of a backbone that dilates instead of striding."""

    def __init__(self, channels: dict[int, int], classes: int, stride: int, mode: NormMode) -> None:
        super().__init__()
        self.stride = stride
        width = max(64, channels[5] // 4)
        self.mix = Conv("head.mix", channels[5], width, 3, norm="head.mix.bn", norm_mode=mode, activation=tf.nn.relu)
        self.logits = _scores("head.logits", width, classes)
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> tf.Tensor:
        return self.logits(self.mix(pyramid[5]))


class LightHead(keras.Layer):
    """Fuses skips from stride 32 down to 4, narrowing as the maps grow so that each level costs about the same."""

    stride = 4
    WIDTHS = ((4, 96, 64), (3, 64, 32), (2, 32, 32))  # level, width of the sum, width after mixing

    def __init__(self, channels: dict[int, int], classes: int, mode: NormMode) -> None:
        super().__init__()

        def conv(name: str, inputs: int, outputs: int, size: int, **more: object) -> Conv:
            return Conv(name, inputs, outputs, size, norm=f"{name}.bn", norm_mode=mode, **more)  # type: ignore[arg-type]

        self.top = conv("head.top", channels[5], self.WIDTHS[0][1], 1, activation=tf.nn.relu)
        self.skips = [conv(f"head.skip{level}", channels[level], width, 1) for level, width, _ in self.WIDTHS]
        self.mixes = [
            conv(f"head.mix{level}", width, mixed, 3, activation=tf.nn.relu) for level, width, mixed in self.WIDTHS
        ]
        self.logits = _scores("head.logits", self.WIDTHS[-1][2], classes, 0.1)
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> tf.Tensor:
        x = self.top(pyramid[5])
        for (level, _, _), skip, mix in zip(self.WIDTHS, self.skips, self.mixes, strict=True):
            x = mix(skip(pyramid[level]) + resize_like(x, pyramid[level]))
        return self.logits(x)


class Segmenter(keras.Model):
    def __init__(self, backbone: Backbone, classes: int, decoder: str, output_stride: int, mode: NormMode) -> None:
        super().__init__(name="segmenter", autocast=False)
        self.backbone = backbone
        if decoder == "light":
            self.head = LightHead(backbone.channels, classes, mode)
        elif decoder == "dilated":
            self.head = DilatedHead(backbone.channels, classes, output_stride, mode)
        else:
            self.head = SkipHead(backbone.channels, classes, SKIP_LEVELS[decoder])
        self.built = True

    def call(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Float32 logits [B, H / stride, W / stride, C], for sides that are multiples of 32."""
        return tf.cast(self.head(self.backbone(pixels)), tf.float32)
