"""An anomaly detector: a frozen backbone, and a memory of the patches of good images.

A patch's score is its distance to the nearest remembered patch, as in PatchCore (Roth and others, 2022). The memory
holds only the patches' principal components. Whatever of a patch lies outside those adds to its distance. Distances
count for less along the components in which good patches vary most, and around patches that have few like them.

B batch, h w rows and columns of patches, D a patch's features, P principal components, M remembered patches.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from striate.models.backbones.base import Backbone
from striate.models.backbones.dinov2 import Dinov2
from striate.models.layers.functional import resize_like, shape_of
from striate.models.layers.variables import WeightedLayer
from striate.models.network import Network, serializable

TRANSFORMER_DEPTHS = (4, 8)  # the first knows how a patch looks, and the second more of what it shows
COMPONENTS = 128
PATCHES = 12_000
MIN_SQUARE = 1e-2  # identical patches would otherwise be judged by their rounding errors
WORST_PATCHES = 5  # whose mean is an image's score
# The map is the mean of two blurs, with these standard deviations in patches. The narrow one keeps a small defect
# sharp, and the wide one brings out a large, faint one.
BLURS = (0.5, 3.0)


class Memory(WeightedLayer):
    """From features [N, D] to distances [N], in float32."""

    def __init__(self, width: int, patches: int) -> None:
        super().__init__(name="memory", dtype="float32")
        components = min(COMPONENTS, width // 2)
        self.mean = self.variable("memory.mean", (width,), "zeros")
        self.projection = self.variable("memory.projection", (width, components), "random_normal")
        self.scales = self.variable("memory.scales", (components,), "ones")
        # A squared distance to a patch p is s (|x|^2 - 2 x.p + |p|^2), where s is that patch's strictness. So it is
        # linear in x and |x|^2, and one product gives them all.
        self.patches = self.variable("memory.patches", (components + 1, patches), "random_normal")  # -2 s p, and s
        self.offsets = self.variable("memory.offsets", (patches,), "zeros")  # s |p|^2
        self.threshold = self.variable("memory.threshold", (), "ones")  # scores are given as multiples of it
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        centred = features - self.mean.value
        components = centred @ self.projection.value
        residual = tf.reduce_sum(centred * centred, 1) - tf.reduce_sum(components * components, 1)
        points = components * self.scales.value
        norms = residual + tf.reduce_sum(points * points, 1)
        squares = tf.nn.bias_add(tf.concat([points, norms[:, None]], 1) @ self.patches.value, self.offsets.value)
        return tf.sqrt(tf.maximum(tf.reduce_min(squares, 1), MIN_SQUARE)) / self.threshold.value


@serializable
class PatchMemory(Network):
    def __init__(self, backbone: Backbone, patches: int) -> None:
        super().__init__("patch_memory")
        self.backbone = backbone
        self.patches = patches
        if isinstance(backbone, Dinov2):
            width = len(TRANSFORMER_DEPTHS) * backbone.width
        else:
            width = sum(backbone.channels[level] for level in self._levels)
        self.memory = Memory(width, patches)
        self.trainable = False
        self.built = True

    def arguments(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "patches": self.patches}

    @property
    def _levels(self) -> list[int]:
        """A convolutional network's middle stages, the coarser first."""
        coarser = min(4, self.backbone.coarsest_level)
        return [coarser, coarser - 1]

    def call(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Each patch's score [B, h, w], for sides that are multiples of 16."""
        return self.patch_scores(self.features(pixels))

    def features(self, pixels: tf.Tensor) -> tf.Tensor:
        """Float32 [B, h, w, D]: several layers' maps, which count alike."""
        if isinstance(self.backbone, Dinov2):
            maps = self.backbone.patch_maps(pixels, TRANSFORMER_DEPTHS)
        else:
            pyramid = self.backbone(pixels)
            pooled = [tf.nn.avg_pool2d(pyramid[level], 3, 1, "SAME") for level in self._levels]
            maps = [pooled[0], resize_like(pooled[1], pooled[0])]
        return tf.concat([tf.math.l2_normalize(tf.cast(x, tf.float32), 3) for x in maps], 3)

    def patch_scores(self, features: tf.Tensor) -> tf.Tensor:
        *grid, width = shape_of(features)
        return tf.reshape(self.memory(tf.reshape(features, (-1, width))), grid)


def image_scores(patch_scores: tf.Tensor) -> tf.Tensor:
    """[B], from [B, h, w]."""
    flat = tf.reshape(patch_scores, (tf.shape(patch_scores)[0], -1))
    return tf.reduce_mean(tf.math.top_k(flat, tf.minimum(WORST_PATCHES, tf.shape(flat)[1])).values, 1)


def smoothed(patch_scores: tf.Tensor) -> tf.Tensor:
    """[B, h, w, 1], from [B, h, w]."""
    offsets = np.arange(-int(3 * max(BLURS)), int(3 * max(BLURS)) + 1)
    bells = np.exp(-(offsets[:, None] ** 2) / (2 * np.square(BLURS)))
    kernel = (bells[:, None] * bells[None]).astype(np.float32)[:, :, None]
    maps = patch_scores[..., None]
    blurred = tf.nn.conv2d(maps, kernel, 1, "SAME") / tf.nn.conv2d(tf.ones_like(maps), kernel, 1, "SAME")
    return tf.reduce_mean(blurred, 3, keepdims=True)
