"""Runs a transformer's frozen blocks on one view of one image."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from striate.components.features.placement import Placement
from striate.components.train import augment
from striate.components.train.weights import named_weights
from striate.models.backbones import build_backbone
from striate.models.backbones.dinov2 import Dinov2
from striate.models.network import building


class Extractor:
    """Takes one image a call, so that its features cannot depend on what else is in a batch.

    Calls from several threads at once fill the cores as well as a batch would.
    """

    def __init__(self, backbone: Dinov2, names: list[str], precision: str) -> None:
        # A copy with kernels in the working precision. Casting them in each call would add half to its time.
        with building(seed=0, policy=precision):
            copy = build_backbone(backbone.options.name, replace(backbone.options, norm_mode="frozen"))
        assert isinstance(copy, Dinov2)
        values = named_weights(backbone)
        for name, variable in named_weights(copy).items():
            variable.assign(tf.cast(values[name], variable.dtype))

        def extract(encoded: tf.Tensor, canvas: tf.Tensor, placement: tf.Tensor) -> dict[str, tf.Tensor]:
            image = augment.decode_image(encoded)
            view = augment.placed_view(placement, augment.size_of(image), canvas)
            features = copy.features(augment.to_uint8(view.image(image))[None], names)
            return {name: tf.saturate_cast(values[0], tf.float16) for name, values in features.items()}

        signature = (tf.TensorSpec((), tf.string), tf.TensorSpec((2,), tf.int32), tf.TensorSpec((5,), tf.float32))
        self._backbone = copy
        self._extract = tf.function(extract, autograph=False).get_concrete_function(*signature)

    def __call__(self, encoded: bytes, placement: Placement) -> dict[str, np.ndarray]:
        """Float16 arrays by name, for a JPEG or PNG."""
        features = self._extract(*map(tf.constant, (encoded, placement.canvas, placement.as_array())))
        return {name: values.numpy() for name, values in features.items()}
