"""A convolutional backbone: a stage for each level of the pyramid, each halving the resolution."""

from collections.abc import Callable

import tensorflow as tf

from striate.models.backbones.base import FREEZE_ALL, AuxiliaryHead, Backbone, BackboneOptions, Pyramid
from striate.models.layers.containers import Sequential
from striate.models.layers.functional import max_pool
from striate.models.network import serializable

Stage = tuple[Sequential, int]  # its layers, and its output's width
Pool = Callable[[tf.Tensor], tf.Tensor]


@serializable
class StagedBackbone(Backbone):
    def __init__(
        self,
        options: BackboneOptions,
        stages: list[Stage],
        top: Sequential | None,
        embedding_size: int,
        first_level: int = 1,
    ) -> None:
        channels = {level: width for level, (_, width) in enumerate(stages, first_level)}
        super().__init__(options, channels, embedding_size)
        self.first_level = first_level
        self.stages = [stage for stage, _ in stages]
        self.top = top
        layers = [layer for stage in self.stages for layer in stage.layers]
        self.auxiliary_heads = [layer for layer in layers if isinstance(layer, AuxiliaryHead)]

    def call(self, pixels: tf.Tensor, training: bool = False) -> Pyramid:
        x = self.standardise(pixels)
        pyramid = {}
        for level, stage in enumerate(self.stages, self.first_level):
            for layer in stage.layers:
                x = layer(x)
                if training and isinstance(layer, AuxiliaryHead):
                    pyramid[-1 - self.auxiliary_heads.index(layer)] = layer.head(x)
            pyramid[level] = x
        return pyramid

    def freeze(self, stages: int) -> None:
        for level, stage in enumerate(self.stages, self.first_level):
            if level <= stages:
                stage.trainable = False
        if stages >= FREEZE_ALL and self.top is not None:
            self.top.trainable = False


def with_pooled_levels(stages: list[Stage], options: BackboneOptions, coarsest_level: int = 5) -> list[Stage]:
    """For a dense task, gives a shallow network its missing levels by max pooling the last stage."""
    if options.top:
        return stages
    width = stages[-1][1]
    levels = range(len(stages) + 1, coarsest_level + 1)
    return stages + [(Sequential(*downsampling(max_pool, level, options)), width) for level in levels]


def downsampling(pool: Pool, level: int, options: BackboneOptions) -> list[Pool]:
    """The pool that starts a level, or none where dilation takes its place."""
    return [pool] if 2**level <= options.output_stride else []
