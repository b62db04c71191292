"""What every backbone is: stages that each halve the resolution, and a top that makes an embedding."""

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from striate.models.layers.batch_norm import NormMode
from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import max_pool, shape_of
from striate.models.layers.variables import WeightedLayer

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
STAGES = 5

Pyramid = dict[int, tf.Tensor]  # level l has stride 2**l, unless dilation keeps it finer; -1, -2 are the taps'


@dataclass(frozen=True)
class BackboneOptions:
    norm_mode: NormMode = "train"
    top: bool = True  # dense tasks need no embedding
    output_stride: int = 32
    activation: str | None = None  # in place of the network's own
    image_size: int = 224

    @property
    def relu_or_override(self) -> str:
        """The activation of a network whose own is ReLU."""
        return self.activation or "relu"

    def conv(self, name: str, inputs: int, outputs: int, size: int = 1, **more: Any) -> Conv:
        """With batch norm and the activation."""
        usual: dict[str, Any] = {"norm": f"{name}.bn", "norm_mode": self.norm_mode, "activation": self.relu_or_override}
        return Conv(name, inputs, outputs, size, **usual | more)

    def pooled_stages(self, stages: list[tuple[Sequential, int]]) -> list[tuple[Sequential, int]]:
        """For a dense task, pools the last stage of a shallow network into the levels that it lacks."""
        levels = () if self.top else range(len(stages) + 1, STAGES + 1)
        return stages + [
            (Sequential(*[max_pool] * (2**level <= self.output_stride)), stages[-1][1]) for level in levels
        ]

    def stride_and_dilations(self, level: int) -> tuple[int, int, int]:
        """A stage's stride, its first block's dilation and that of the rest. Past `output_stride`, stages dilate."""
        dilation = max(1, 2**level // self.output_stride)
        return 2 if dilation == 1 else 1, max(1, dilation // 2), dilation


class AuxiliaryHead(keras.Layer):
    """A place in a stage from which an auxiliary classifier learns. `head` makes an embedding of `size` there."""

    def __init__(self, head: Sequential, size: int) -> None:
        super().__init__()
        self.head = head
        self.size = size
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x


class Backbone(WeightedLayer):
    """Takes RGB pixels from 0 to 255 and returns a pyramid. The input normalisation is kept with the weights."""

    def __init__(self, stages: list[tuple[Sequential, int]], top: Sequential | None, embedding_size: int) -> None:
        super().__init__(name="backbone")
        self.stages = [stage for stage, _ in stages]
        self.channels = {level: width for level, (_, width) in enumerate(stages, 1)}
        self.top = top
        self.embedding_size = embedding_size
        self.auxiliary_heads = [
            step for stage in self.stages for step in stage.layers if isinstance(step, AuxiliaryHead)
        ]
        self.mean = self.variable("input.mean", (3,), keras.initializers.Constant(IMAGENET_MEAN), trainable=False)
        self.std = self.variable("input.std", (3,), keras.initializers.Constant(IMAGENET_STD), trainable=False)
        self.autocast = False  # normalise in float32, then narrow
        self.built = True

    def call(self, pixels: tf.Tensor, training: bool = False) -> Pyramid:
        x = self.standardise(pixels)
        pyramid = {}
        for level, stage in enumerate(self.stages, 1):
            for step in stage.layers:
                x = step(x)
                if training and isinstance(step, AuxiliaryHead):
                    pyramid[-1 - self.auxiliary_heads.index(step)] = step.head(x)
            pyramid[level] = x
        return pyramid

    def standardise(self, pixels: tf.Tensor) -> tf.Tensor:
        # Broadcasting a whole row is several times faster than broadcasting three numbers.
        width = shape_of(pixels)[2]
        mean, std = (tf.tile(255 * value.value[None], [width, 1]) for value in (self.mean, self.std))
        return tf.cast((tf.cast(pixels, tf.float32) - mean) * (1 / std), self.compute_dtype)

    def adapt(self, mean: Any, std: Any) -> None:
        """Standardise by the data's own colours, as a network without loaded weights should."""
        self.mean.assign(mean)
        self.std.assign(std)

    def freeze(self, stages: int) -> None:
        """Stop the first stages from learning. No gradient is computed for them."""
        for layer in [*self.stages, self.top] if stages >= STAGES else self.stages[:stages]:
            if layer is not None:
                layer.trainable = False
