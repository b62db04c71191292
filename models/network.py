"""The base of every whole network: a Keras model that saves as a `.keras` file."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

# Lets `keras.saving.load_model` find a class, once its module has been imported.
serializable = keras.saving.register_keras_serializable("striate")


class Network(keras.Model):
    """Takes RGB pixels from 0 to 255. A subclass creates all its layers in `__init__`, and is `@serializable`."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)  # pixels stay float32 until they are standardised

    def arguments(self) -> dict[str, Any]:
        """What `__init__` needs to build the same network again: JSON values and serializable layers."""
        raise NotImplementedError

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Names the operations of a method other than `call` as Keras would.

        TensorFlow's graph optimiser orders the terms of a sum by name, so the names decide how gradients are rounded.
        """
        return tf.name_scope(self.name)

    def get_config(self) -> dict[str, Any]:
        frozen = [index for index, layer in enumerate(all_layers(self)) if not layer.trainable]
        return {"arguments": self.arguments(), "dtype": self.dtype_policy.name, "frozen_layers": frozen}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        with building(seed=0, policy=config["dtype"]):
            network = cls(**keras.saving.deserialize_keras_object(config["arguments"], custom_objects))
        # A saved optimizer has state for the trainable weights only, so the same ones must be trainable again.
        frozen = set(config["frozen_layers"])
        for index, layer in enumerate(all_layers(network)):
            layer.trainable = index not in frozen
        return network


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all those inside it, each before its own children."""
    return layer._flatten_layers()  # Keras has no public way to list nested layers


class Call(NamedTuple):
    layer: keras.Layer
    input: Any
    output: Any


@contextlib.contextmanager
def recorded_calls(layers: list[keras.Layer]) -> Iterator[list[Call]]:
    """Yields a list that fills with these layers' calls, in order. Keras has no forward hooks."""
    calls: list[Call] = []

    def recording(layer: keras.Layer) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            output = type(layer).call(layer, *arguments, **options)
            calls.append(Call(layer, arguments[0] if arguments else None, output))
            return output

        return call

    for layer in layers:
        layer.call = recording(layer)
    try:
        yield calls
    finally:
        for layer in layers:
            del layer.call


@contextlib.contextmanager
def building(seed: int, policy: str = "float32") -> Iterator[None]:
    """Layers created inside have this dtype policy and initial weights. The caller's random state is put back.

    Keras's initializers and dropout layers draw their seeds from Python's generator. A user's network may use NumPy's.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    usual_policy = keras.config.dtype_policy()
    random.seed(seed)
    np.random.seed(seed)
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(usual_policy)
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def named_inputs(inputs: Any, names: Sequence[str]) -> list[tf.Tensor]:
    """A model's inputs in the order of `names`, from a dict, a list, or the only tensor."""
    if isinstance(inputs, dict):
        if inputs.keys() == set(names):
            return [inputs[name] for name in names]
    elif len(tensors := keras.tree.flatten(inputs)) == len(names):
        return tensors
    raise ValueError(f"The model takes {' and '.join(names)}, each [N, H, W, 3], by name or in this order.")
