"""A user's own Keras network as a backbone: `model.backbone=MODULE:FUNCTION`."""

import importlib
import math
from dataclasses import asdict
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from striate.models.backbones import BackboneError
from striate.models.backbones.base import FREEZE_ALL, IMAGENET_MEAN, IMAGENET_STD, Backbone, BackboneOptions, Pyramid
from striate.models.layers.containers import Sequential
from striate.models.layers.functional import global_avg_pool
from striate.models.network import all_layers, building, recorded_calls, serializable

PROBE_SIDE = 128
REQUIRED_LEVELS = {2, 3, 4}  # of a dense task's pyramid
COARSEST_LEVEL = 5
CURE = "It must take no arguments, and return a Keras model of images [B, H, W, 3]."


@serializable
class CustomBackbone(Backbone):
    def __init__(self, network: keras.Layer, options: BackboneOptions, mean: Any, std: Any) -> None:
        shapes = [tuple(x.shape) for x in keras.tree.flatten(network(_probe(options)))]
        output_indexes = _output_indexes(shapes, options)
        channels = {level: shapes[index][-1] for level, index in output_indexes.items()}
        super().__init__(options, channels, shapes[-1][-1], tuple(mean), tuple(std))
        self.network = network
        if options.top:
            self.top = Sequential(global_avg_pool) if len(shapes[-1]) == 4 else Sequential()
        self.output_indexes = output_indexes
        for number, weight in enumerate(network.weights):
            weight.key = f"own.{number}.{weight.name.replace('moving_', 'running_')}"
        if options.norm_mode == "frozen":
            for layer in all_layers(network):
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.trainable = False  # which is how Keras keeps the statistics still

    def call(self, pixels: tf.Tensor, training: bool = False) -> Pyramid:
        outputs = keras.tree.flatten(self.network(self.standardise(pixels)))
        return {level: tf.cast(outputs[index], self.compute_dtype) for level, index in self.output_indexes.items()}

    def adapt(self, mean: Any, std: Any) -> None:
        """The network states the input scale that it expects, so the data's is not used."""

    def freeze(self, stages: int) -> None:
        """A layer's stage is the largest stride reached so far. What follows the last map belongs to no stage."""
        if stages >= FREEZE_ALL:
            self.network.trainable = False
        if stages == 0 or stages >= FREEZE_ALL:
            return
        pixels = _probe(self.options)
        leaves = [layer for layer in all_layers(self.network) if len(all_layers(layer)) == 1]
        with recorded_calls(leaves) as calls:
            self.network(pixels)
        heights = [_map_height(call.output) for call in calls]
        last_map = max((index for index, height in enumerate(heights) if height), default=-1)
        level = 0
        for call, height in zip(calls[: last_map + 1], heights, strict=False):
            if height:
                level = max(level, round(math.log2(pixels.shape[1] / height)))
            if level <= stages:
                call.layer.trainable = False

    def get_config(self) -> dict[str, Any]:
        """Holds the network itself, so that loading a file never imports the user's module."""
        scale = {"mean": self.mean.numpy().tolist(), "std": self.std.numpy().tolist()}
        return {"network": self.network, "options": asdict(self.options), **scale}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        network = keras.saving.deserialize_keras_object(config["network"])
        return cls(network, BackboneOptions(**config["options"]), config["mean"], config["std"])


def _probe(options: BackboneOptions) -> tf.Tensor:
    """A dense task's is not square, to show that the network takes any size."""
    size = (options.image_size,) * 2 if options.top else (PROBE_SIDE, PROBE_SIDE + 64)
    return tf.zeros((2, *size, 3))


def _map_height(output: Any) -> int | None:
    """None unless it is a feature map. Squeeze-and-excite's 1 x 1 summaries are not."""
    shape = list(getattr(output, "shape", ()))
    return shape[1] if len(shape) == 4 and shape[1] > 1 else None


def _output_indexes(shapes: list[tuple[int, ...]], options: BackboneOptions) -> dict[int, int]:
    """Which of the network's outputs is each level. A classifier uses only the last."""
    if options.top:
        if len(shapes[-1]) not in (2, 4):
            raise ValueError(f"its outputs have the shapes {shapes}, not a map or a vector")
        return {COARSEST_LEVEL: len(shapes) - 1}
    by_stride = {PROBE_SIDE / shape[1]: index for index, shape in enumerate(shapes) if len(shape) == 4}
    indexes = {level: by_stride[2**level] for level in range(1, COARSEST_LEVEL + 1) if 2**level in by_stride}
    if not indexes.keys() >= REQUIRED_LEVELS:
        raise ValueError(f"its outputs have the shapes {shapes}, not maps at strides 4, 8, 16 and optionally 32")
    return indexes


def build(options: BackboneOptions, module: str, function: str) -> Backbone:
    if options.output_stride != BackboneOptions.output_stride:
        raise BackboneError(f"{module}:{function} cannot be dilated.", "Choose another model.decoder.")
    try:
        network = getattr(importlib.import_module(module), function)()
        if not isinstance(network, keras.Layer):
            raise TypeError(f"it returns a {type(network).__name__}")
        mean = getattr(network, "input_mean", IMAGENET_MEAN)
        std = getattr(network, "input_std", IMAGENET_STD)
        return CustomBackbone(network, options, np.broadcast_to(mean, 3).tolist(), np.broadcast_to(std, 3).tolist())
    except Exception as error:  # whatever the user's code raises
        cause = " ".join(str(error).split())[:400]
        raise BackboneError(f"{module}:{function} cannot be used: {type(error).__name__}: {cause}.", CURE) from error


def brings_weights(backbone: CustomBackbone, seed: int) -> bool:
    """Whether the user's function loads weights: some kernel is the same when it is built under another `seed`."""
    with building(seed):
        other = build(backbone.options, *backbone.options.name.split(":"))
    pairs = zip(backbone.weights, other.weights, strict=True)
    kernels = [(first.numpy(), second.numpy()) for first, second in pairs if len(first.shape) > 1]
    return not kernels or any(np.ptp(first) > 0 and np.array_equal(first, second) for first, second in kernels)
