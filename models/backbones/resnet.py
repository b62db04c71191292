"""ResNet (He, Zhang, Ren and Sun, 2016), striding in the 3 x 3 convolution as timm's weights expect."""

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone, with_pooled_levels
from striate.models.layers import activations
from striate.models.layers.containers import Residual, Sequential
from striate.models.layers.functional import global_avg_pool, max_pool_3x3

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def build(options: BackboneOptions, depth: int) -> Backbone:
    if depth not in BLOCKS:
        return _for_small_images(options, (depth - 2) // 6)
    stages = [(Sequential(options.conv("conv1", 3, 64, 7, stride=2, norm="bn1")), 64)]
    channels = 64
    for number, count in enumerate(BLOCKS[depth], 1):
        width = 32 * 2**number
        shape = [(width, 1), (width, 3), (4 * width, 1)] if depth >= 50 else [(width, 3), (width, 3)]
        stride, first_dilation, dilation = options.stride_and_dilations(number + 1)
        blocks = [_block(f"layer{number}.0", channels, shape, 1 if number == 1 else stride, first_dilation, options)]
        channels = shape[-1][0]
        blocks += [_block(f"layer{number}.{i}", channels, shape, 1, dilation, options) for i in range(1, count)]
        stages.append((Sequential(*([max_pool_3x3] if number == 1 else []), *blocks), channels))
    return StagedBackbone(options, stages, Sequential(global_avg_pool) if options.top else None, channels)


def _for_small_images(options: BackboneOptions, count: int) -> Backbone:
    """The paper's CIFAR network, with projections where the shape changes. It starts at full resolution."""

    def layer(number: int, inputs: int, width: int) -> list[Residual]:
        first = _block(f"layer{number}.0", inputs, [(width, 3)] * 2, width // inputs, 1, options)
        return [first, *(_block(f"layer{number}.{i}", width, [(width, 3)] * 2, 1, 1, options) for i in range(1, count))]

    stem = options.conv("conv1", 3, 16, 3, norm="bn1")
    stages = [(Sequential(stem, *layer(1, 16, 16), *layer(2, 16, 32)), 32), (Sequential(*layer(3, 32, 64)), 64)]
    return StagedBackbone(
        options, with_pooled_levels(stages, options), Sequential(global_avg_pool) if options.top else None, 64
    )


def _block(
    name: str, inputs: int, shape: list[tuple[int, int]], stride: int, dilation: int, options: BackboneOptions
) -> Residual:
    """`shape` gives the width and kernel size of each convolution."""
    convs = []
    width = inputs
    strided_conv = [size for _, size in shape].index(3) + 1
    for number, (outputs, size) in enumerate(shape, 1):
        convs.append(
            options.conv(
                f"{name}.conv{number}",
                width,
                outputs,
                size,
                stride=stride if number == strided_conv else 1,
                dilation=dilation if size > 1 else 1,
                norm=f"{name}.bn{number}",
                **({"activation": None, "gamma": 0.0} if number == len(shape) else {}),  # starts as the identity
            )
        )
        width = outputs
    shortcut = None
    if stride > 1 or inputs != width:
        prefix = f"{name}.downsample"
        shortcut = options.conv(f"{prefix}.0", inputs, width, stride=stride, norm=f"{prefix}.1", activation=None)
    return Residual(Sequential(*convs), shortcut, activations.standalone(options.relu_or_override, name, width))
