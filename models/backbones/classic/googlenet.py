"""GoogLeNet (Szegedy and others, 2015), with its two auxiliary heads. Batch norm replaces response normalisation."""

import functools
from typing import Any

import keras
import tensorflow as tf

from striate.models.backbones.base import AuxiliaryHead, Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone, downsampling
from striate.models.layers.containers import Sequential
from striate.models.layers.dense import Dense
from striate.models.layers.functional import adaptive_avg_pool, flatten, global_avg_pool, max_pool_3x3

# By pyramid level, the paper's widths: 1 x 1, 3 x 3 reduce, 3 x 3, 5 x 5 reduce, 5 x 5, pool projection.
MODULES = {
    3: {"3a": (64, 96, 128, 16, 32, 32), "3b": (128, 128, 192, 32, 96, 64)},
    4: {
        "4a": (192, 96, 208, 16, 48, 64),
        "4b": (160, 112, 224, 24, 64, 64),
        "4c": (128, 128, 256, 24, 64, 64),
        "4d": (112, 144, 288, 32, 64, 64),
        "4e": (256, 160, 320, 32, 128, 128),
    },
    5: {"5a": (256, 160, 320, 32, 128, 128), "5b": (384, 192, 384, 48, 128, 128)},
}
AUXILIARY_BLOCKS = ("4a", "4d")


class Inception(keras.Layer):
    def __init__(
        self, name: str, inputs: int, widths: tuple[int, ...], dilation: int, options: BackboneOptions
    ) -> None:
        super().__init__(name=name)
        conv = options.conv
        width_1x1, reduce_3x3, width_3x3, reduce_5x5, width_5x5, pool_projection = widths
        self.branches = [conv(f"{name}.1x1", inputs, width_1x1)]
        for size, narrow, wide in ((3, reduce_3x3, width_3x3), (5, reduce_5x5, width_5x5)):
            reduce = conv(f"{name}.reduce{size}", inputs, narrow)
            self.branches.append(
                Sequential(reduce, conv(f"{name}.{size}x{size}", narrow, wide, size, dilation=dilation))
            )
        self.branches.append(Sequential(_max_pool_same, conv(f"{name}.pool", inputs, pool_projection)))
        self.outputs = width_1x1 + width_3x3 + width_5x5 + pool_projection
        self.built = True

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return tf.concat([branch(x) for branch in self.branches], 3)


def build(options: BackboneOptions) -> Backbone:
    conv = options.conv
    width = 192
    stages = [
        (Sequential(conv("conv1", 3, 64, 7, stride=2)), 64),
        (Sequential(max_pool_3x3, conv("conv2", 64, 64), conv("conv3", 64, width, 3)), width),
    ]
    for level, modules in MODULES.items():
        _, _, dilation = options.stride_and_dilations(level)
        steps: list[Any] = downsampling(max_pool_3x3, level, options)
        for name, widths in modules.items():
            steps.append(Inception(f"inception{name}", width, widths, dilation, options))
            width = steps[-1].outputs
            if options.top and name in AUXILIARY_BLOCKS:
                grid = functools.partial(adaptive_avg_pool, rows=4, columns=4)
                connected = Dense(f"aux{name}.fc", 2048, 1024, activation=options.relu_or_override)
                steps.append(
                    AuxiliaryHead(Sequential(grid, conv(f"aux{name}.conv", width, 128), flatten, connected), 1024)
                )
        stages.append((Sequential(*steps), width))
    return StagedBackbone(options, stages, Sequential(global_avg_pool) if options.top else None, width)


def _max_pool_same(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 1, "SAME")
