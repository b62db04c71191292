"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998), with ReLU and max pooling."""

import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.backbones.staged import StagedBackbone, with_pooled_levels
from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.dense import Dense
from striate.models.layers.functional import global_avg_pool, max_pool


def build(options: BackboneOptions) -> Backbone:
    stages = [
        (Sequential(Conv("c1", 3, 6, 5, activation=options.relu_or_override), max_pool), 6),
        (Sequential(Conv("c3", 6, 16, 5, activation=options.relu_or_override), max_pool), 16),
    ]
    if not options.top:
        return StagedBackbone(options, with_pooled_levels(stages, options), None, 84)
    # As in the paper, C5 is a convolution that sees all of a 32-pixel image. Larger images are averaged over.
    c5 = Conv("c5", 16, 120, 5, padded=False, activation=options.relu_or_override)
    return StagedBackbone(
        options,
        stages,
        Sequential(_trim, c5, global_avg_pool, Dense("f6", 120, 84, activation=options.relu_or_override)),
        84,
    )


def _trim(x: tf.Tensor) -> tf.Tensor:
    """Drop the border that the paper's unpadded convolutions never compute: 8 x 8 becomes 5 x 5."""
    if (missing := 8 - x.shape[1]) > 0:  # an image under 32 pixels
        x = tf.pad(x, [[0, 0], *[[missing // 2, missing - missing // 2]] * 2, [0, 0]])
    return x[:, 1:-2, 1:-2]
