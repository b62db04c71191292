"""MobileNetV3-Large (Howard and others, 2019): an eighth of ResNet-18's arithmetic, with better features."""

import functools

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import Stage, StagedBackbone
from striate.models.layers.activations import hard_sigmoid, hard_swish
from striate.models.layers.containers import Residual, Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import global_avg_pool

# By pyramid level: (timm's block name, kernel, expanded width, output width, squeezed width or 0).
BLOCKS = {
    2: [("1.0", 3, 64, 24, 0), ("1.1", 3, 72, 24, 0)],
    3: [("2.0", 5, 72, 40, 24), ("2.1", 5, 120, 40, 32), ("2.2", 5, 120, 40, 32)],
    4: [
        ("3.0", 3, 240, 80, 0),
        ("3.1", 3, 200, 80, 0),
        ("3.2", 3, 184, 80, 0),
        ("3.3", 3, 184, 80, 0),
        ("4.0", 3, 480, 112, 120),
        ("4.1", 3, 672, 112, 168),
    ],
    5: [("5.0", 5, 672, 160, 168), ("5.1", 5, 960, 160, 240), ("5.2", 5, 960, 160, 240)],
}


class SqueezeExcite(keras.Layer):
    def __init__(self, name: str, width: int, squeezed: int) -> None:
        super().__init__(name=name)
        self.reduce = Conv(f"{name}.conv_reduce", width, squeezed, activation=tf.nn.relu)
        self.expand = Conv(f"{name}.conv_expand", squeezed, width, activation=hard_sigmoid)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x * self.expand(self.reduce(_squeeze(x)))


def build(options: BackboneOptions) -> Backbone:
    body = stages(options)
    if not options.top:
        return StagedBackbone(options, body, None, 1280)
    widen = Conv("conv_head", 960, 1280, activation=options.activation or hard_swish)
    return StagedBackbone(options, body, Sequential(_squeeze, widen, global_avg_pool), 1280)


def stages(options: BackboneOptions, last_level: int = 5) -> list[Stage]:
    conv = functools.partial(Conv, norm_mode=options.norm_mode)
    early = options.relu_or_override
    late = options.activation or hard_swish
    first = Sequential(
        conv("blocks.0.0.conv_dw", 16, 16, 3, depthwise=True, norm="blocks.0.0.bn1", activation=early),
        conv("blocks.0.0.conv_pw", 16, 16, norm="blocks.0.0.bn2"),
    )
    body_stages = [
        (Sequential(conv("conv_stem", 3, 16, 3, stride=2, norm="bn1", activation=late), Residual(first)), 16)
    ]
    width = 16
    for level in range(2, last_level + 1):
        stride, first_dilation, dilation = options.stride_and_dilations(level)
        activation = early if level < 4 else late
        blocks = []
        for index, (number, size, wide, outputs, squeezed) in enumerate(BLOCKS[level]):
            name = f"blocks.{number}"
            body = Sequential(
                conv(f"{name}.conv_pw", width, wide, norm=f"{name}.bn1", activation=activation),
                conv(
                    f"{name}.conv_dw",
                    wide,
                    wide,
                    size,
                    stride=1 if index else stride,
                    dilation=dilation if index else first_dilation,
                    depthwise=True,
                    norm=f"{name}.bn2",
                    activation=activation,
                ),
                *([SqueezeExcite(f"{name}.se", wide, squeezed)] if squeezed else []),
                conv(f"{name}.conv_pwl", wide, outputs, norm=f"{name}.bn3"),
            )
            blocks.append(Residual(body) if index and width == outputs else body)
            width = outputs
        if level == 5:
            blocks.append(conv("blocks.6.0.conv", width, 960, norm="blocks.6.0.bn1", activation=late))
            width = 960
        body_stages.append((Sequential(*blocks), width))
    return body_stages


def _squeeze(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, (1, 2), keepdims=True)
