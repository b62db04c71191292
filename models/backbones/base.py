"""What every backbone is: stages that each halve the resolution, and a top that makes an embedding."""

from dataclasses import dataclass

import keras
import tensorflow as tf

from striate.models.layers import Chain, NormMode, Weighted

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STAGES = 5

Pyramid = dict[int, tf.Tensor]  # level l has stride 2**l, unless dilation keeps it finer


@dataclass(frozen=True)
class Options:
    norm_mode: NormMode = "train"
    top: bool = True  # dense tasks need no embedding
    output_stride: int = 32

    def stride_and_dilations(self, level: int) -> tuple[int, int, int]:
        """A stage's stride, its first block's dilation and that of the rest. Past `output_stride`, stages dilate."""
        dilation = max(1, 2**level // self.output_stride)
        return 2 if dilation == 1 else 1, max(1, dilation // 2), dilation


class Backbone(Weighted):
    """Takes RGB pixels from 0 to 255 and returns a pyramid. The input normalisation is kept with the weights."""

    def __init__(self, stages: list[tuple[Chain, int]], top: Chain | None, embedding_size: int) -> None:
        super().__init__(name="backbone")
        self.stages = [stage for stage, _ in stages]
        self.channels = {level: width for level, (_, width) in enumerate(stages, 1)}
        self.top, self.embedding_size = top, embedding_size
        self.mean = self.variable("input.mean", (3,), keras.initializers.Constant(IMAGENET_MEAN), trainable=False)
        self.std = self.variable("input.std", (3,), keras.initializers.Constant(IMAGENET_STD), trainable=False)
        self.autocast = False  # normalise in float32, then narrow
        self.built = True

    def call(self, pixels: tf.Tensor, training: bool = False) -> Pyramid:
        # Broadcasting a whole row is several times faster than broadcasting three numbers.
        mean, std = (tf.tile(255 * value.value[None], [pixels.shape[2] or 1, 1]) for value in (self.mean, self.std))
        x = (tf.cast(pixels, tf.float32) - mean) * (1 / std)
        x, pyramid = tf.cast(x, self.compute_dtype), {}
        for level, stage in enumerate(self.stages, 1):
            x = pyramid[level] = stage(x)
        return pyramid

    def freeze(self, stages: int) -> None:
        """Stop the first stages from learning. No gradient is computed for them."""
        for layer in [*self.stages, self.top] if stages >= STAGES else self.stages[:stages]:
            if layer is not None:
                layer.trainable = False
