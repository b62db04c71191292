"""DINOv2 (Oquab and others, 2023): a vision transformer that was pretrained without labels.

For a dense task it has a token for every 16 pixels, which makes the pyramid's level 4. MobileNetV3's first stages give
the finer levels.

B batch, h w rows and columns of patches, D width.
"""

from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones import DEPTH, mobilenet
from striate.models.backbones.base import FREEZE_ALL, BackboneOptions, Features, Pyramid
from striate.models.backbones.staged import StagedBackbone
from striate.models.layers.containers import Sequential
from striate.models.layers.functional import global_avg_pool, resize_like, shape_of
from striate.models.layers.resizing import pad_to_multiple
from striate.models.layers.transformer import INITIAL_STDDEV, Block, LayerNorm, PatchEmbedding, resample_grid
from striate.models.layers.variables import WeightedLayer, key_of
from striate.models.network import serializable

PATCH = 14
DENSE_STRIDE = 16
POSITION_GRID = 37
TAPS = (6, 9, DEPTH)  # dense heads see the tokens after these many blocks, and training can start from any of them
# A dense task's larger images are divided into windows of at most this many patches a side, each with its own
# attention. Time and memory then grow with the area, and not with its square.
WINDOW = 40
# The last block's learning rate, as a multiple of the backbone's. The dense recipes' own rates are higher.
CLASSIFIER_TOP_RATE = 0.3
DENSE_TOP_RATE = 0.1
RATE_DECAY = 0.8  # from each block to the one before it


class Stem(WeightedLayer):
    """Turns standardised pixels into the class token [B, D] and the patch tokens [B, h, w, D]."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__(name="stem")
        initializer = keras.initializers.RandomNormal(stddev=INITIAL_STDDEV)
        self.patches = PatchEmbedding("patch_embed.proj", width, PATCH, stride)
        self.class_token = self.variable("cls_token", (1, width), initializer)
        self.positions = self.variable("pos_embed", (1 + POSITION_GRID**2, width), initializer)
        self.built = True

    def call(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        patches = self.patches(x)
        count, rows, columns, width = shape_of(patches)
        positions = tf.cast(self.positions.value, tf.float32)
        grid = resample_grid(tf.reshape(positions[1:], (POSITION_GRID, POSITION_GRID, width)), rows, columns)
        class_token = tf.cast(self.class_token.value, x.dtype) + tf.cast(positions[:1], x.dtype)
        return tf.tile(class_token, [count, 1]), patches + tf.cast(grid, x.dtype)


@serializable
class Dinov2(StagedBackbone):
    """Its features are named by how many blocks they have passed: `patches9` is [B, h, w, D], and `class9` [B, D]."""

    def __init__(self, options: BackboneOptions, width: int) -> None:
        early_stages = [] if options.top else mobilenet.stages(options, last_level=3)
        super().__init__(options, early_stages, Sequential(global_avg_pool) if options.top else None, 2 * width)
        self.channels = {**self.channels, **({4: 2 * width} if options.top else {4: len(TAPS) * width, 5: width})}
        self.width = width
        self.patch_stride = PATCH if options.top else DENSE_STRIDE
        self.stem = Stem(width, self.patch_stride)
        self.blocks = [Block(f"blocks.{index}", width) for index in range(DEPTH)]
        self.norm = LayerNorm("norm", width)

    @property
    def strides(self) -> dict[int, int]:
        return {4: PATCH} if self.options.top else super().strides

    @property
    def frozen_depth(self) -> int:
        return sum(not block.trainable for block in self.blocks)

    def call(self, inputs: tf.Tensor | Features, training: bool = False) -> Pyramid:
        """`inputs` are pixels, or the pixels under `image` with any features that `cached_names` lists.

        `keep` [B, 3 D] among them is a scaled dropout mask for the channels of the transformer's maps.
        """
        features = dict(inputs) if isinstance(inputs, dict) else {"image": inputs}
        pixels = features.pop("image", None)
        features = {name: tf.cast(x, self.compute_dtype) for name, x in features.items()}
        keep = features.pop("keep", None)
        if "embedding" in features:
            return {4: features["embedding"][:, None, None]}
        features = self._run_blocks(features or self._embed_patches(pixels))
        last = self.norm(features[f"patches{DEPTH}"])
        if self.options.top:  # the mean of this map is the class token beside the mean patch
            class_token = self.norm(features[f"class{DEPTH}"])[:, None, None]
            return {4: tf.concat([class_token + tf.zeros_like(last), last], 3)}
        pyramid = super().call(pixels, training)
        pyramid[4] = tf.concat([*(self.norm(features[f"patches{tap}"]) for tap in TAPS[:-1]), last], 3)
        if keep is not None:
            pyramid[4] *= keep[:, None, None]
            last *= keep[:, None, None, -self.width :]
        if self.strides[4] < DENSE_STRIDE:
            pyramid[4], last = (resize_like(x, pyramid[3]) for x in (pyramid[4], last))
        pyramid[5] = tf.nn.avg_pool2d(last, 2, 2, "VALID") if self.strides[5] > DENSE_STRIDE else last
        return pyramid

    def early_map(self, pixels: tf.Tensor, level: int) -> tf.Tensor:
        return super().call(pixels)[level]

    def patch_maps(self, pixels: tf.Tensor, depths: Sequence[int]) -> list[tf.Tensor]:
        """The normalised patch tokens after each of these numbers of blocks. No later block is run."""
        features = self._run_blocks(self._embed_patches(pixels), depths)
        return [self.norm(features[f"patches{depth}"]) for depth in depths]

    def _embed_patches(self, pixels: tf.Tensor) -> Features:
        x = tf.cast(pad_to_multiple(self.standardise(pixels), self.patch_stride), self.compute_dtype)
        return dict(zip(("class0", "patches0"), self.stem(x), strict=True))

    def _run_blocks(self, features: Features, taps: Sequence[int] = TAPS) -> Features:
        """Adds the tokens at each tap that `features` lack."""
        features = dict(features)
        for start, end in zip((0, *taps), taps, strict=False):
            if f"class{start}" in features:
                features[f"class{end}"], features[f"patches{end}"] = _attend_in_windows(
                    self.blocks[start:end],
                    features[f"class{start}"],
                    features[f"patches{start}"],
                    None if self.options.top else WINDOW,
                )
        return features

    def freeze(self, stages: int) -> None:
        super().freeze(stages)
        if stages >= FREEZE_ALL:
            self.freeze_blocks(tuned_blocks=0)

    def freeze_blocks(self, tuned_blocks: int) -> None:
        """Leaves only the last `tuned_blocks` to learn. The convolutional stages learn only if all the blocks do."""
        if tuned_blocks < DEPTH:
            super().freeze(FREEZE_ALL)
        for block in self.blocks[: DEPTH - tuned_blocks]:
            block.trainable = False
        self.stem.trainable = tuned_blocks == DEPTH
        self.norm.trainable = tuned_blocks > 0

    def rate_multiples(self) -> dict[str, float]:
        """Layer-wise decay. At a convolutional network's rate, a transformer would soon forget its pretraining."""
        top_rate = CLASSIFIER_TOP_RATE if self.options.top else DENSE_TOP_RATE
        layers = [self.norm, *self.blocks[::-1], self.stem]
        return {
            key_of(weight): top_rate * RATE_DECAY ** max(0, distance - 1)
            for distance, layer in enumerate(layers)
            for weight in layer.weights
        }

    # Caching what is frozen

    def cached_names(self, head_only: bool = False) -> list[str]:
        depth = DEPTH if head_only else self.frozen_depth
        if depth not in TAPS:
            return []
        if self.options.top:
            return ["embedding"] if depth == DEPTH else [f"patches{depth}", f"class{depth}"]
        return [f"patches{tap}" for tap in TAPS if tap <= depth] + [f"class{depth}"] * (depth < DEPTH)

    def features(self, pixels: tf.Tensor, names: Collection[str]) -> Features:
        features = self._run_blocks(self._embed_patches(pixels))
        if self.options.top:
            features["embedding"] = global_avg_pool(self.call({name: features[name] for name in _LAST})[4])
        return {name: features[name] for name in names}

    def weights_behind(self, name: str) -> list[keras.Variable]:
        depth = DEPTH if name == "embedding" else int(name.removeprefix("patches").removeprefix("class"))
        layers = [self.stem, *self.blocks[:depth], *[self.norm] * (name == "embedding")]
        return [self.mean, self.std, *(weight for layer in layers for weight in layer.weights)]

    def convert_published(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        tokens = {name: values[name][0] for name in ("cls_token", "pos_embed") if name in values}
        return super().convert_published(values) | tokens


_LAST = (f"class{DEPTH}", f"patches{DEPTH}")


def _attend_in_windows(
    blocks: list[Block], class_token: tf.Tensor, patches: tf.Tensor, max_side: int | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Runs blocks on the patches of each window, with a copy of the class token. The copies are averaged afterwards."""
    count, rows, columns, width = shape_of(patches)
    class_token = class_token[:, None]
    is_small = all(isinstance(side, int) and side <= (max_side or side) for side in (rows, columns))
    if max_side is None or is_small:
        tokens = _apply(blocks, class_token, tf.reshape(patches, (-1, rows * columns, width)))
        return tokens[:, 0], tf.reshape(tokens[:, 1:], (-1, rows, columns, width))
    (down, height, row_index), (across, side, column_index) = (_windows(length, max_side) for length in (rows, columns))
    windows = tf.gather(tf.gather(patches, row_index, axis=1), column_index, axis=2)
    windows = tf.transpose(tf.reshape(windows, (count * down, height, across, side * width)), (0, 2, 1, 3))
    copies = tf.reshape(tf.tile(class_token, [1, down * across, 1]), (-1, 1, width))
    tokens = _apply(blocks, copies, tf.reshape(windows, (-1, height * side, width)))
    windows = tf.transpose(tf.reshape(tokens[:, 1:], (count * down, across, height, side * width)), (0, 2, 1, 3))
    whole = tf.reshape(windows, (count, down * height, across * side, width))[:, :rows, :columns]
    return tf.reduce_mean(tf.reshape(tokens[:, 0], (count, -1, width)), 1), tf.ensure_shape(whole, patches.shape)


def _windows(length: Any, max_side: int) -> tuple[Any, Any, tf.Tensor]:
    """Divides an axis evenly: the windows' number and length, and their cells. The last cell fills any remainder."""
    count = (length + max_side - 1) // max_side
    side = (length + count - 1) // count
    return count, side, tf.minimum(tf.range(count * side), length - 1)


def _apply(blocks: list[Block], class_token: tf.Tensor, patches: tf.Tensor) -> tf.Tensor:
    tokens = tf.concat([class_token, patches], 1)
    for block in blocks:
        tokens = block(tokens)
    return tokens


def build(options: BackboneOptions, width: int) -> Dinov2:
    return Dinov2(options, width)
