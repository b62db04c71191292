"""The feature pyramid network (Lin and others, 2017)."""

import keras
import tensorflow as tf

from striate.models.backbones.base import Pyramid
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import upsample2x
from striate.models.mask_rcnn.presets import Preset

FINEST_LEVEL = 2


class FeaturePyramid(keras.Layer):
    def __init__(self, channels: dict[int, int], preset: Preset, mode: NormMode) -> None:
        super().__init__()

        def conv(name: str, inputs: int, size: int) -> Conv:
            if preset.is_normalised:
                return Conv(
                    name,
                    inputs,
                    preset.width,
                    size,
                    norm=f"{name}.bn",
                    norm_mode=mode,
                    activation=tf.nn.relu if size > 1 else None,
                )
            return Conv(name, inputs, preset.width, size, kernel=keras.initializers.LecunUniform())

        self.levels = levels = range(FINEST_LEVEL, max(channels) + 1)
        self.laterals = [conv(f"fpn.lateral{level}", channels[level], 1) for level in levels]
        smoothed = levels if preset.smooths_finest else levels[1:]
        self.smooths = [conv(f"fpn.smooth{level}", preset.width, 3) for level in smoothed]
        self.is_chained = not preset.smooths_finest
        self.built = True

    def call(self, pyramid: Pyramid, training: bool = False) -> Pyramid:
        outputs = {}
        above = None
        smooths = list(self.smooths)
        for level, lateral in zip(self.levels[::-1], self.laterals[::-1], strict=True):
            merged = lateral(pyramid[level])
            if above is not None:
                merged += upsample2x(above, training)
            outputs[level] = smooths.pop()(merged) if smooths else merged
            # Passing the smoothed map down gives the finest level depth without a convolution of its own.
            above = outputs[level] if self.is_chained else merged
        return outputs
