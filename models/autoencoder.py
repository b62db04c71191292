"""A convolutional autoencoder: a backbone, a short code, and a decoder that doubles its way back to pixels."""

import keras
import tensorflow as tf

from striate.models.backbones.base import Backbone, BackboneOptions
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.conv2d import Conv
from striate.models.layers.dense import Dense
from striate.models.layers.functional import flatten, upsample2x

WIDTHS = (64, 64, 64, 32, 16)  # of the decoder's maps at strides 32 down to 2


class Autoencoder(keras.Model):
    def __init__(self, backbone: Backbone, side: int, code_size: int, mode: NormMode) -> None:
        """`side` is a multiple of 32."""
        super().__init__(name="autoencoder", autocast=False)
        levels = 3 if side <= 64 else 4 if side <= 128 else 5
        widths = WIDTHS[-levels:]
        conv = BackboneOptions(mode).conv
        self.backbone = backbone
        self.grid = (side >> levels, side >> levels, widths[0])
        self.encode = Dense("code", (side // 32) ** 2 * backbone.channels[5], code_size)
        self.expand = Dense("decoder.expand", code_size, self.grid[0] ** 2 * widths[0], activation="relu")
        self.mixes = [conv(f"decoder.mix{i}", widths[i - 1], widths[i], 3) for i in range(1, levels)]
        # Each cell of the last map paints four pixels, so that nothing is convolved at full resolution.
        self.paint = Conv("decoder.logits", widths[-1], 12, 3, kernel=keras.initializers.RandomNormal(stddev=0.02))
        self.built = True

    def call(self, pixels: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """The reconstruction [B, S, S, 3] from 0 to 1, and the code [B, D], in float32."""
        code = self.encode(flatten(self.backbone(pixels)[5]))
        x = tf.reshape(self.expand(code), (-1, *self.grid))
        for mix in self.mixes:
            x = mix(upsample2x(x, training))
        return tf.sigmoid(tf.nn.depth_to_space(tf.cast(self.paint(x), tf.float32), 2)), tf.cast(code, tf.float32)
