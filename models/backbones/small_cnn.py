"""One strided convolution a stage: the quickest pyramid to train from scratch."""

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone
from striate.models.layers.containers import Sequential
from striate.models.layers.functional import global_avg_pool

WIDTHS = (16, 32, 64, 96, 128)


def build(options: BackboneOptions) -> Backbone:
    stages = []
    for level, (inputs, width) in enumerate(zip((3, *WIDTHS), WIDTHS, strict=False), 1):
        stride, dilation, _ = options.stride_and_dilations(level)
        stages.append(
            (Sequential(options.conv(f"conv{level}", inputs, width, 3, stride=stride, dilation=dilation)), width)
        )
    return StagedBackbone(options, stages, Sequential(global_avg_pool) if options.top else None, WIDTHS[-1])
