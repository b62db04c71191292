"""A convolutional autoencoder: a backbone, a latent code, and an upsampling decoder."""

import math
from typing import Any

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.conv2d import Conv
from striate.models.layers.dense import Dense
from striate.models.layers.functional import flatten, upsample2x
from striate.models.layers.resizing import resize
from striate.models.network import Network, serializable

WIDTHS = (64, 64, 64, 32, 16)  # of the decoder's maps at strides 32 down to 2


@serializable
class Autoencoder(Network):
    def __init__(self, backbone: Backbone, side: int, code_size: int, mode: NormMode) -> None:
        """It works on squares of `side` pixels, which must be a multiple of `size_multiple(backbone)`."""
        super().__init__("autoencoder")
        levels = 3 if side <= 64 else 4 if side <= 128 else 5
        widths = WIDTHS[-levels:]
        conv = BackboneOptions(mode).conv
        self.backbone = backbone
        self.side = side
        self.code_size = code_size
        self.norm_mode = mode
        self.grid = (side >> levels, side >> levels, widths[0])
        cells = (side // backbone.strides[backbone.coarsest_level]) ** 2
        self.encode = Dense("code", cells * backbone.channels[backbone.coarsest_level], code_size)
        self.expand = Dense("decoder.expand", code_size, self.grid[0] ** 2 * widths[0], activation="relu")
        self.mixes = [conv(f"decoder.mix{i}", widths[i - 1], widths[i], 3) for i in range(1, levels)]
        # A sub-pixel convolution: each cell gives 2 x 2 pixels, so nothing is convolved at full resolution.
        self.to_rgb = Conv("decoder.logits", widths[-1], 12, 3, kernel=keras.initializers.RandomNormal(stddev=0.02))
        self.built = True

    @staticmethod
    def size_multiple(backbone: Backbone) -> int:
        return math.lcm(backbone.size_multiple, 2 ** len(WIDTHS))

    def arguments(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "side": self.side, "code_size": self.code_size, "mode": self.norm_mode}

    def call(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The reconstruction, float32 from 0 to 255, at the input's own size."""
        reconstruction, _ = self.forward(resize(pixels, (self.side, self.side)), training)
        return tf.image.resize(255 * reconstruction, tf.shape(pixels)[1:3])

    def forward(self, pixels: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """For squares of `side`: the reconstruction from 0 to 1, and the code [B, D], both float32."""
        code = self.encode(flatten(self.backbone(pixels, training=training)[self.backbone.coarsest_level]))
        x = tf.reshape(self.expand(code), (-1, *self.grid))
        for mix in self.mixes:
            x = mix(upsample2x(x, training), training=training)
        logits = tf.nn.depth_to_space(tf.cast(self.to_rgb(x, training=training), tf.float32), 2)
        return tf.sigmoid(logits), tf.cast(code, tf.float32)
