"""DenseNet-121 (Huang, Liu, van der Maaten and Weinberger, 2017)."""

from typing import Any

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone, downsampling
from striate.models.layers.batch_norm import BatchNorm
from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import global_avg_pool, max_pool_3x3

LAYERS = (6, 12, 24, 16)
GROWTH = 32


class DenseLayer(keras.Layer):
    """Concatenates `GROWTH` new channels to its input."""

    def __init__(self, name: str, inputs: int, dilation: int, options: BackboneOptions) -> None:
        super().__init__(name=name)
        self.norm = BatchNorm(f"{name}.norm1", inputs, options.norm_mode, options.relu_or_override)
        self.narrow = options.conv(f"{name}.conv1", inputs, 4 * GROWTH, norm=f"{name}.norm2")
        self.grow = Conv(f"{name}.conv2", 4 * GROWTH, GROWTH, 3, dilation=dilation, bias=None)
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.concat([x, self.grow(self.narrow(self.norm(x)))], 3)


def build(options: BackboneOptions) -> Backbone:
    stages = [(Sequential(options.conv("features.conv0", 3, 64, 7, stride=2, norm="features.norm0")), 64)]
    width = 64
    for number, count in enumerate(LAYERS, 1):
        _, _, dilation = options.stride_and_dilations(number + 1)
        steps: list[Any] = [max_pool_3x3]
        if number > 1:
            # Averaging before the 1 x 1 convolution gives what the paper's order does, for a quarter of the work.
            name = f"features.transition{number - 1}"
            norm = BatchNorm(f"{name}.norm", width, options.norm_mode, options.relu_or_override)
            steps = [
                norm,
                *downsampling(_avg_pool, number + 1, options),
                Conv(f"{name}.conv", width, width // 2, bias=None),
            ]
            width //= 2
        for index in range(1, count + 1):
            steps.append(DenseLayer(f"features.denseblock{number}.denselayer{index}", width, dilation, options))
            width += GROWTH
        if number == len(LAYERS):
            steps.append(BatchNorm("features.norm5", width, options.norm_mode, options.relu_or_override))
        stages.append((Sequential(*steps), width))
    return StagedBackbone(options, stages, Sequential(global_avg_pool) if options.top else None, width)


def _avg_pool(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.avg_pool2d(x, 2, 2, "SAME")
