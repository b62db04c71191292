"""ResNet (He, Zhang, Ren and Sun, 2016), striding in the 3 x 3 convolution as timm's weights expect."""

import tensorflow as tf

from striate.models.backbones.base import Backbone, Options
from striate.models.layers import Chain, Conv, NormMode, Residual, global_mean

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def build(options: Options, depth: int) -> Backbone:
    mode, channels = options.norm_mode, 64
    stages = [(Chain(Conv("conv1", 3, 64, 7, stride=2, norm="bn1", norm_mode=mode, activation=tf.nn.relu)), 64)]
    for number, count in enumerate(BLOCKS[depth], 1):
        width = 32 * 2**number
        shape = [(width, 1), (width, 3), (4 * width, 1)] if depth >= 50 else [(width, 3), (width, 3)]
        stride, first_dilation, dilation = options.stride_and_dilations(number + 1)
        blocks = [_block(f"layer{number}.0", channels, shape, 1 if number == 1 else stride, first_dilation, mode)]
        channels = shape[-1][0]
        blocks += [_block(f"layer{number}.{index}", channels, shape, 1, dilation, mode) for index in range(1, count)]
        stages.append((Chain(*([_pool] if number == 1 else []), *blocks), channels))
    return Backbone(stages, Chain(global_mean) if options.top else None, channels)


def _block(
    name: str, inputs: int, shape: list[tuple[int, int]], stride: int, dilation: int, mode: NormMode
) -> Residual:
    """`shape` gives the width and kernel size of each convolution."""
    convs, width = [], inputs
    striding = [size for _, size in shape].index(3) + 1
    for number, (outputs, size) in enumerate(shape, 1):
        is_last = number == len(shape)
        convs.append(
            Conv(
                f"{name}.conv{number}",
                width,
                outputs,
                size,
                stride=stride if number == striding else 1,
                dilation=dilation if size > 1 else 1,
                norm=f"{name}.bn{number}",
                norm_mode=mode,
                activation=None if is_last else tf.nn.relu,
                gain=0.0 if is_last else 1.0,  # a fresh block starts as the identity
            )
        )
        width = outputs
    shortcut = None
    if stride > 1 or inputs != width:
        shortcut = Conv(
            f"{name}.downsample.0", inputs, width, stride=stride, norm=f"{name}.downsample.1", norm_mode=mode
        )
    return Residual(Chain(*convs), shortcut, tf.nn.relu)


def _pool(x: tf.Tensor) -> tf.Tensor:
    # Zeros never win over what a ReLU gives, so they serve as padding.
    return tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
