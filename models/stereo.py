"""Disparity regression after GC-Net (Kendall and others, 2017), made small enough to train on a CPU.

Shared 2D features, a cost volume, a 3D encoder and decoder, and a soft argmin. Three things differ from the paper. The
volume holds correlations, not concatenated features, so matching need not be learnt from scratch. A backbone on the
left view gates the 3D features. And the soft argmin spans only the best match's neighbours, since the mean of a
bimodal distribution fits neither mode.

B batch, H W pixels, h w cells at `STRIDE`, D levels of disparity, C channels.
"""

import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.containers import Residual, Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.conv3d import Conv3D
from striate.models.layers.functional import shape_of
from striate.models.layers.resizing import pad_to_multiple
from striate.models.network import Network, named_inputs, serializable

STRIDE = 2
DISPARITY_STEP = 32  # a search range is a multiple of this, so that the volume halves evenly
FEATURES = 32
WIDTHS = (8, 16, 32, 48)  # the cost volume's channels at each scale


@serializable
class StereoNetwork(Network):
    def __init__(self, backbone: Backbone, max_disparity: int, mode: NormMode) -> None:
        super().__init__("stereo")
        conv = BackboneOptions(mode).conv
        small = keras.initializers.RandomNormal(stddev=0.01)
        self.backbone = backbone
        self.max_disparity = max_disparity
        self.norm_mode = mode
        blocks = [Residual(Sequential(conv(f"features.block{i}", FEATURES, FEATURES, 3))) for i in range(2)]
        self.features = Sequential(conv("features.stem", 3, FEATURES, 5, stride=STRIDE), *blocks)
        self.describe = Conv("features.describe", FEATURES, FEATURES)
        self.gates = []
        self.downs = []
        self.ups = []
        for level, (narrow, wide) in enumerate(itertools.pairwise(WIDTHS), 2):
            self.gates.append(Conv(f"gate{level}", backbone.channels[level], wide, activation=tf.sigmoid, kernel=small))
            self.downs.append(
                Sequential(Conv3D(f"down{level}", narrow, wide, mode, 2), Conv3D(f"mix{level}", wide, wide, mode))
            )
            self.ups.append(Conv3D(f"up{level}", wide, narrow, mode, 2, up=True))
        self.cost = Conv("cost.logits", WIDTHS[0], 1, kernel=keras.initializers.RandomNormal(stddev=0.3), bias=None)
        self.refine = Sequential(
            conv("refine.mix", FEATURES + 1, 24, 3), Conv("refine.logits", 24, 9 * STRIDE**2, kernel=small)
        )
        self.built = True

    def arguments(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "max_disparity": self.max_disparity, "mode": self.norm_mode}

    def call(self, views: Any, training: bool = False) -> tf.Tensor:
        """The left view's disparity [B, H, W], from `left` and `right` of any one size."""
        left, right = named_inputs(views, ("left", "right"))
        return self.disparity(left, right, shape_of(left)[1:3], training)

    def disparity(self, left: tf.Tensor, right: tf.Tensor, size: Any, training: bool = False) -> tf.Tensor:
        """Pads, searches the whole range, and crops back to the views' `size`."""
        left = pad_to_multiple(left, self.backbone.size_multiple)
        right = pad_to_multiple(right, self.backbone.size_multiple, left=self.max_disparity)
        _, disparity = self.forward(left, right, self.max_disparity, training)
        return disparity[:, : size[0], : size[1]]

    def forward(
        self, left: tf.Tensor, right: tf.Tensor, span: int, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits [B, h, w, D] and disparity [B, H, W] up to `span`. The right view starts `span` columns early."""
        features = [self.features(self.backbone.standardise(view), training=training) for view in (left, right)]
        left_features, right_features = (_l2_normalise(self.describe(x, training=training)) for x in features)
        volumes = [cost_volume(left_features, right_features, span // STRIDE, WIDTHS[0])]
        pyramid = self.backbone(left, training=training)
        for level, (down, gate) in enumerate(zip(self.downs, self.gates, strict=True), 2):
            volume = down(volumes[-1], training=training)
            volumes.append(volume * (2 * gate(pyramid[level], training=training))[:, :, :, None])
        x = volumes.pop()
        for up, skip in zip(self.ups[::-1], volumes[::-1], strict=True):
            x = up(x, skip, training=training)
        count, height, width, levels, depth = shape_of(x)
        logits = self.cost(tf.reshape(x, (count, height, width * levels, depth)), training=training)
        logits = 4 * tf.cast(tf.reshape(logits, (count, height, width, levels)), tf.float32)
        confidence = tf.stop_gradient(tf.reduce_max(tf.nn.softmax(logits), 3, keepdims=True))
        weights = self.refine(tf.concat([features[0], tf.cast(confidence, x.dtype)], 3), training=training)
        return logits, convex_upsample(STRIDE * soft_argmin(logits), tf.cast(weights, tf.float32))


def cost_volume(left: tf.Tensor, right: tf.Tensor, levels: int, groups: int) -> tf.Tensor:
    """Group-wise correlation [B, h, w, D, groups]: level d pairs left[x] with right[x + levels - d]."""
    count, height, width, depth = shape_of(left)
    sums = tf.cast(np.repeat(groups * np.eye(groups, dtype=np.float32), depth // groups, 0), left.dtype)
    left, right = (tf.reshape(x, (count * height, -1)) for x in (left, right))  # slices of a matrix cost far less
    shifted = [tf.slice(right, [0, (levels - d) * depth], [-1, width * depth]) for d in range(levels)]
    products = [tf.reshape(left * other, (-1, depth)) @ sums for other in shifted]
    return tf.reshape(tf.concat(products, 1), (count, height, width, levels, groups))


def soft_argmin(logits: tf.Tensor) -> tf.Tensor:
    """[..., 1]: the expected level among the best and its two neighbours. A high logit is a low cost."""
    levels = np.arange(logits.shape[-1], dtype=np.float32)
    best = tf.cast(tf.argmax(logits, 3), tf.float32)[..., None]
    near = tf.nn.softmax(logits - 1e4 * tf.nn.relu(tf.abs(levels - best) - 1))
    return tf.reduce_sum(near * levels, 3, keepdims=True)


def convex_upsample(coarse: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[B, H, W]: each pixel is a learnt convex combination of its 3 x 3 coarse neighbours, as in RAFT."""
    count, height, width, _ = shape_of(coarse)
    coarse = tf.concat([coarse[:, :1], coarse, coarse[:, -1:]], 1)
    coarse = tf.concat([coarse[:, :, :1], coarse, coarse[:, :, -1:]], 2)
    near = tf.concat([coarse[:, y : y - 2 or None, x : x - 2 or None] for y in range(3) for x in range(3)], 3)
    shares = tf.nn.softmax(tf.reshape(weights, (count, height, width, STRIDE**2, 9)))
    return tf.nn.depth_to_space(tf.reduce_sum(shares * near[:, :, :, None], 4), STRIDE)[..., 0]


def _l2_normalise(x: tf.Tensor) -> tf.Tensor:
    return x * tf.math.rsqrt(tf.reduce_sum(x * x, 3, keepdims=True) + 1e-3)
