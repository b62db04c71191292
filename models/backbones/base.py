"""The interface between a backbone and its heads."""

from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones import BACKBONES, build_backbone
from striate.models.layers.batch_norm import NormMode
from striate.models.layers.containers import Sequential
from striate.models.layers.conv2d import Conv
from striate.models.layers.functional import shape_of
from striate.models.layers.variables import WeightedLayer

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
FREEZE_ALL = 5  # the value of `model.frozen_stages` that leaves only the head to train
# Feature maps [B, h, w, C] by level. Level l has the stride 2**l, unless dilation keeps it finer.
# In training, the keys -1, -2 and so on hold the auxiliary heads' embeddings.
Pyramid = dict[int, tf.Tensor]
# What a transformer's frozen blocks give for a batch, by name: maps [B, h, w, C] and vectors [B, C].
Features = dict[str, tf.Tensor]


@dataclass(frozen=True)
class BackboneOptions:
    norm_mode: NormMode = "train"
    top: bool = True  # dense tasks need no embedding
    output_stride: int = 32
    activation: str | None = None  # in place of the network's own
    image_size: int = 224
    name: str = ""  # in the backbone table; `build_backbone` fills it in

    @property
    def relu_or_override(self) -> str:
        """The activation for a network whose default is ReLU."""
        return self.activation or "relu"

    def conv(self, name: str, inputs: int, outputs: int, size: int = 1, **more: Any) -> Conv:
        """A convolution with batch norm and the activation."""
        usual: dict[str, Any] = {"norm": f"{name}.bn", "norm_mode": self.norm_mode, "activation": self.relu_or_override}
        return Conv(name, inputs, outputs, size, **usual | more)

    def stride_and_dilations(self, level: int) -> tuple[int, int, int]:
        """A stage's stride, its first block's dilation and that of the rest. Stages dilate past `output_stride`."""
        dilation = max(1, 2**level // self.output_stride)
        stride = 2 if dilation == 1 else 1
        return stride, max(1, dilation // 2), dilation


class AuxiliaryHead(keras.Layer):
    """An identity layer that marks where an auxiliary classifier branches off. `head` gives it `size` features."""

    def __init__(self, head: Sequential, size: int) -> None:
        super().__init__()
        self.head = head
        self.size = size
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x


class Backbone(WeightedLayer):
    """Takes RGB pixels from 0 to 255 and returns a pyramid. Heads read all that they need from its attributes.

    A subclass provides `call` and `freeze`, and sets `top`.
    """

    def __init__(
        self,
        options: BackboneOptions,
        channels: dict[int, int],
        embedding_size: int,
        mean: tuple[float, ...] = IMAGENET_MEAN,
        std: tuple[float, ...] = IMAGENET_STD,
    ) -> None:
        """`channels` is each level's width. `mean` and `std` are for pixels from 0 to 1, and are saved as weights."""
        super().__init__(name="backbone", autocast=False)
        self.options = options
        self.channels = channels
        self.top: Sequential | None = None  # from the coarsest map to an embedding, if `options.top`
        self.embedding_size = embedding_size
        self.auxiliary_heads: list[AuxiliaryHead] = []
        self.mean = self.variable("input.mean", (3,), keras.initializers.Constant(mean), trainable=False)
        self.std = self.variable("input.std", (3,), keras.initializers.Constant(std), trainable=False)
        self.built = True

    @property
    def coarsest_level(self) -> int:
        return max(self.channels)

    @property
    def strides(self) -> dict[int, int]:
        """Input pixels between the cells of each level."""
        return {level: min(2**level, self.options.output_stride) for level in self.channels}

    @property
    def size_multiple(self) -> int:
        """A dense head's input sides must be multiples of this, so that the levels line up."""
        return 2**self.coarsest_level

    def standardise(self, pixels: tf.Tensor) -> tf.Tensor:
        # Broadcasting a whole row is several times faster than broadcasting three numbers.
        width = shape_of(pixels)[2]
        mean, std = (tf.tile(255 * value.value[None], [width, 1]) for value in (self.mean, self.std))
        return tf.cast((tf.cast(pixels, tf.float32) - mean) * (1 / std), self.compute_dtype)

    def early_map(self, pixels: tf.Tensor, level: int) -> tf.Tensor:
        """One of the pyramid's finer maps. A traced graph drops the later layers by itself."""
        return self(pixels)[level]

    def adapt(self, mean: Any, std: Any) -> None:
        """Standardise by the data's own statistics, for training from scratch."""
        self.mean.assign(mean)
        self.std.assign(std)

    def freeze(self, stages: int) -> None:
        """Freezes the layers up to the stride 2**stages, or at `FREEZE_ALL` the whole backbone."""
        raise NotImplementedError

    def rate_multiples(self) -> dict[str, float]:
        """By variable, for those that should learn more slowly than the rest of a pretrained backbone."""
        return {}

    def convert_published(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turns the tensors of its published weights file into its variables' names and layouts.

        Variables have timm's names. PyTorch keeps kernels as [out, in, height, width], depthwise ones as
        [channels, 1, height, width], and dense ones as [out, in].
        """
        converted = {}
        for name, value in values.items():
            if value.ndim != 4:
                converted[name] = value.T
            elif value.shape[1] == 1:
                converted[name] = value.transpose(2, 3, 0, 1)
            else:
                converted[name] = value.transpose(2, 3, 1, 0)
        return converted

    def get_config(self) -> dict[str, Any]:
        return asdict(self.options)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Backbone:
        if config["name"] not in BACKBONES:  # a file must not be able to name code to run
            raise ValueError(f"The backbone {config['name']!r} is unknown. Upgrade Striate.")
        return build_backbone(config["name"], BackboneOptions(**config))
