"""VGG-16 and VGG-19 (Simonyan and Zisserman, 2015)."""

import functools
from typing import Any

import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone, downsampling
from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import adaptive_avg_pool, global_avg_pool, max_pool

CONVOLUTIONS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
WIDTHS = (64, 128, 256, 512, 512)


def build(options: BackboneOptions, depth: int) -> Backbone:
    conv = functools.partial(Conv, activation=options.relu_or_override)
    stages = []
    inputs = 3
    number = 0  # timm numbers convolutions, activations and pools alike
    for level, (count, width) in enumerate(zip(CONVOLUTIONS[depth], WIDTHS, strict=True), 1):
        _, dilation, _ = options.stride_and_dilations(level)
        steps: list[Any] = []
        for _ in range(count):
            steps.append(conv(f"features.{number}", inputs, width, 3, dilation=dilation))
            inputs = width
            number = number + 2
        stages.append((Sequential(*steps, *downsampling(max_pool, level, options)), width))
        number += 1
    if not options.top:
        return StagedBackbone(options, stages, None, 4096)
    # The fully connected layers are convolutions, which slide over an image larger than 224 pixels.
    connected = conv("pre_logits.fc1", 512, 4096, 7, padded=False), conv("pre_logits.fc2", 4096, 4096)
    return StagedBackbone(options, stages, Sequential(_at_least_seven, *connected, global_avg_pool), 4096)


def _at_least_seven(x: tf.Tensor) -> tf.Tensor:
    return adaptive_avg_pool(x, max(x.shape[1], 7), max(x.shape[2], 7))
