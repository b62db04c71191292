"""AlexNet (Krizhevsky, Sutskever and Hinton, 2012), at the widths of its single-tower form (Krizhevsky, 2014)."""

import functools

import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone, downsampling
from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.dense import Dense
from striate.models.layers.functional import adaptive_avg_pool, flatten, max_pool_3x3


def response_norm(x: tf.Tensor) -> tf.Tensor:
    """Local response normalisation over five channels, with the paper's constants."""
    return tf.cast(tf.nn.local_response_normalization(tf.cast(x, tf.float32), 2, 2.0, 1e-4, 0.75), x.dtype)


def build(options: BackboneOptions) -> Backbone:
    conv = functools.partial(Conv, activation=options.relu_or_override)
    pools = {level: downsampling(max_pool_3x3, level, options) for level in (3, 4, 5)}
    widths = {3: (192, 384), 4: (384, 256), 5: (256, 256)}
    dilation = options.stride_and_dilations(4)[2]
    middle = [conv(f"conv{number}", *pair, 3, dilation=dilation) for number, pair in widths.items()]
    stages = [  # the first convolution goes straight to stride 4, which is level 2
        (Sequential(conv("conv1", 3, 64, 11, stride=4), response_norm), 64),
        (Sequential(*pools[3], conv("conv2", 64, 192, 5), response_norm), 192),
        (Sequential(*pools[4], *middle), 256),
        (Sequential(*pools[5]), 256),
    ]
    if not options.top:
        return StagedBackbone(options, stages, None, 4096, first_level=2)
    dense = functools.partial(Dense, outputs=4096, activation=options.relu_or_override)
    top = Sequential(
        functools.partial(adaptive_avg_pool, rows=6, columns=6), flatten, dense("fc6", 9216), dense("fc7", 4096)
    )
    return StagedBackbone(options, stages, top, 4096, first_level=2)
