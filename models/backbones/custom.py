"""A user's own Keras network as a backbone: `model.backbone=MODULE:FUNCTION`."""

import importlib
from typing import Any

import keras
import tensorflow as tf

from striate.models.backbones import BackboneError
from striate.models.backbones.base import STAGES, Backbone, BackboneOptions, Pyramid
from striate.models.layers.containers import Sequential
from striate.models.layers.functional import global_avg_pool

PROBE_SIDE = 128
CURE = "It must take no arguments, and return a Keras model of images [B, H, W, 3]."


class CustomBackbone(Backbone):
    def __init__(self, network: keras.Layer, options: BackboneOptions) -> None:
        side = options.image_size if options.top else PROBE_SIDE
        outputs = keras.tree.flatten(network(tf.zeros((2, side, side + (0 if options.top else 64), 3))))
        last = outputs[-1]
        top = Sequential(*[global_avg_pool] * (len(last.shape) == 4)) if options.top else None
        super().__init__([], top, last.shape[-1])
        self.network = network
        self.places = {STAGES: len(outputs) - 1}  # which output is each level
        if not options.top:
            strides = {side / x.shape[1]: place for place, x in enumerate(outputs) if len(x.shape) == 4}
            self.places = {level: strides[2**level] for level in range(1, STAGES + 1) if 2**level in strides}
        if len(last.shape) not in (2, 4) or not (options.top or {2, 3, 4, 5} <= self.places.keys()):
            wanted = "a map or a vector" if options.top else "a list of maps at strides 4, 8, 16 and 32"
            raise ValueError(f"its outputs have the shapes {[tuple(x.shape) for x in outputs]}, not {wanted}")
        self.channels = {level: outputs[place].shape[-1] for level, place in self.places.items()}
        for number, weight in enumerate(network.weights):
            weight.key = f"own.{number}.{weight.name.replace('moving_', 'running_')}"

    def call(self, pixels: tf.Tensor, training: bool = False) -> Pyramid:
        outputs = keras.tree.flatten(self.network(self.standardise(pixels)))
        return {level: tf.cast(outputs[place], self.compute_dtype) for level, place in self.places.items()}

    def adapt(self, mean: Any, std: Any) -> None:
        """The network may bring weights of its own, so its input always has ImageNet's scale."""

    def freeze(self, stages: int) -> None:
        if stages >= STAGES:
            self.network.trainable = False


def build(options: BackboneOptions, module: str, function: str) -> Backbone:
    if options.output_stride != 32:
        raise BackboneError(f"{module}:{function} cannot be dilated.", "Choose another model.decoder.")
    try:
        network = getattr(importlib.import_module(module), function)()
        if not isinstance(network, keras.Layer):
            raise TypeError(f"it returns a {type(network).__name__}")
        return CustomBackbone(network, options)
    except Exception as error:  # whatever the user's code raises
        cause = " ".join(str(error).split())[:400]
        raise BackboneError(f"{module}:{function} cannot be used: {type(error).__name__}: {cause}.", CURE) from error
