"""Fully convolutional segmenters. Each turns a backbone's pyramid into class logits at some stride.

B batch, H W pixels, C classes.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions, Pyramid
from striate.models.backbones.dinov2 import Dinov2
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import resize_like, shape_of
from striate.models.layers.resizing import pad_to_multiple
from striate.models.layers.variables import WeightedLayer
from striate.models.network import Network, serializable
from striate.models.scale_probe import ScaleProbe

FINEST_SKIP = {"fcn32s": 5, "fcn16s": 4, "fcn8s": 3}  # the finest level that each decoder adds


def _scores(name: str, inputs: int, classes: int, stddev: float = 0.01) -> Conv:
    return Conv(name, inputs, classes, kernel=keras.initializers.RandomNormal(stddev=stddev))


class Upsample(WeightedLayer):
    """A transposed convolution, initialised as bilinear interpolation of each class."""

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

    def __init__(self, channels: dict[int, int], classes: int, finest_level: int) -> None:
        super().__init__()
        self.levels = levels = range(max(channels), min(finest_level, max(channels)) - 1, -1)
        self.logits = _scores("head.logits", channels[levels[0]], classes)
        self.skips = [_scores(f"head.skip{level}", channels[level], classes, 1e-6) for level in levels[1:]]
        self.upsamples = [Upsample(f"head.up{level}", classes, 2) for level in levels[1:]]
        self.last = Upsample("head.up", classes, 2 ** levels[-1], trainable=False)  # fixed, as in the paper
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> tf.Tensor:
        x = self.logits(pyramid[self.levels[0]])
        for level, skip, upsample in zip(self.levels[1:], self.skips, self.upsamples, strict=True):
            x = upsample(x) + skip(pyramid[level])
        return self.last(x)


class DilatedHead(keras.Layer):
    """Scores the last stage of a backbone that dilates instead of striding."""

    def __init__(self, backbone: Backbone, classes: int, mode: NormMode) -> None:
        super().__init__()
        self.level = backbone.coarsest_level
        self.stride = backbone.strides[self.level]
        inputs = backbone.channels[self.level]
        width = max(64, inputs // 4)
        self.mix = BackboneOptions(mode).conv("head.mix", inputs, width, 3)
        self.logits = _scores("head.logits", width, classes)
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> tf.Tensor:
        return self.logits(self.mix(pyramid[self.level]))


class LightHead(keras.Layer):
    """A top-down decoder to stride 4. Channels shrink as resolution grows, so each level costs about the same."""

    stride = 4
    WIDTHS = ((4, 96, 64), (3, 64, 32), (2, 32, 32))  # level, width of the sum, width after mixing
    # A transformer's maps hold more, and cost so much more that a wider decoder hardly adds to the time.
    TRANSFORMER_WIDTHS = ((4, 128, 96), (3, 96, 48), (2, 48, 48))

    def __init__(self, backbone: Backbone, classes: int, mode: NormMode) -> None:
        super().__init__()
        channels = backbone.channels
        self.widths = self.TRANSFORMER_WIDTHS if isinstance(backbone, Dinov2) else self.WIDTHS
        conv = BackboneOptions(mode).conv
        self.top_level = max(channels)
        self.top = conv("head.top", channels[self.top_level], self.widths[0][1])
        self.skips = [
            conv(f"head.skip{level}", channels[level], width, activation=None) for level, width, _ in self.widths
        ]
        self.mixes = [conv(f"head.mix{level}", width, mixed, 3) for level, width, mixed in self.widths]
        self.logits = _scores("head.logits", self.widths[-1][2], classes, 0.1)
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> tf.Tensor:
        x = self.top(pyramid[self.top_level])
        for (level, _, _), skip, mix in zip(self.widths, self.skips, self.mixes, strict=True):
            x = mix(skip(pyramid[level]) + resize_like(x, pyramid[level]))
        return self.logits(x)


@serializable
class Segmenter(Network):
    def __init__(
        self, backbone: Backbone, classes: int, decoder: str, mode: NormMode, view: Sequence[int] | None = None
    ) -> None:
        """`view` is a typical training image's height and width, for a network that is to have a `ScaleProbe`."""
        super().__init__("segmenter")
        self.backbone = backbone
        self.classes = classes
        self.decoder = decoder
        self.norm_mode = mode
        if decoder == "light":
            self.head = LightHead(backbone, classes, mode)
        elif decoder == "dilated":
            self.head = DilatedHead(backbone, classes, mode)
        else:
            self.head = SkipHead(backbone.channels, classes, FINEST_SKIP[decoder])
        self.scale_probe = ScaleProbe(backbone, (view[0], view[1])) if view else None
        self.built = True

    def arguments(self) -> dict[str, Any]:
        view = list(self.scale_probe.view) if self.scale_probe else None
        return {
            "backbone": self.backbone,
            "classes": self.classes,
            "decoder": self.decoder,
            "mode": self.norm_mode,
            "view": view,
        }

    def call(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Float32 logits [B, H, W, C], for any size."""
        return self.pixel_logits(pixels, shape_of(pixels)[1:3], training)

    def pixel_logits(self, pixels: tf.Tensor, size: Any, training: bool = False) -> tf.Tensor:
        """Pads, runs the network, upsamples bilinearly, and crops back to the input's `size`."""
        padded = pad_to_multiple(pixels, self.backbone.size_multiple)
        logits = self.cell_logits(padded, training)
        if self.head.stride > 1:
            logits = tf.image.resize(logits, tf.shape(padded)[1:3])
        return logits[:, : size[0], : size[1]]

    def cell_logits(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Float32 logits at the head's stride, for sides that are multiples of the backbone's `size_multiple`."""
        with self.scope():
            return tf.cast(self.head(self.backbone(pixels, training=training), training=training), tf.float32)
