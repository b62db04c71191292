"""Weights files: timm's, and Striate's own. Both are safetensors, which cannot hold code."""

import json
from pathlib import Path

import keras
import numpy as np
import safetensors
import safetensors.numpy
import tensorflow as tf

from striate.components.tasks.learner import Arrays, Learner, Setup
from striate.configs.errors import InputError, StriateError
from striate.models.backbones import BACKBONES
from striate.models.layers.variables import key_of

FORMAT = "1"


def named_weights(model: keras.Layer) -> dict[str, tf.Variable]:
    return {key_of(weight): weight.value for weight in model.weights}


def snapshot(variables: dict[str, tf.Variable]) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def assign(variables: dict[str, tf.Variable], values: Arrays) -> None:
    for name, value in values.items():
        variables[name].assign(value)


def save(path: Path, values: Arrays, setup: Setup) -> None:
    path.write_bytes(safetensors.numpy.save(values, {"striate_format": FORMAT, "setup": setup.model_dump_json()}))


def read(path: Path) -> tuple[Arrays, dict[str, str]]:
    try:
        with safetensors.safe_open(path, "np") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a readable safetensors file: {error}", "Fetch it again, or name another."
        ) from None


def imagenet_file(backbone: str) -> Path:
    """Downloads once. Later runs make no contact with the hub."""
    import huggingface_hub

    repository = BACKBONES[backbone].imagenet
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        # The download itself would retry for half a minute before admitting that there is no network.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, "model.safetensors"), timeout=30)
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client and its HTTP library have many types
        raise StriateError(
            f"The ImageNet weights {repository} cannot be downloaded ({type(error).__name__}).",
            f"Check the network, or fetch https://huggingface.co/{repository}/resolve/main/model.safetensors elsewhere "
            "and add model.weights=FILE. model.weights=none trains from scratch.",
        ) from None


def load(learner: Learner, path: Path) -> bool:
    """Fills the backbone, and the head as far as the file has it. Says whether the head is now complete."""
    values, metadata = read(path)
    variables = named_weights(learner.model)
    backbone = named_weights(learner.backbone)
    if "setup" in metadata:
        earlier = json.loads(metadata["setup"])
        _require_same_activation(path, earlier["model"].get("activation"), learner.setup.model.activation)
        if earlier["task"] != learner.setup.task:
            values = {name: value for name, value in values.items() if name in backbone}
        for name, axes in learner.class_axes.items():
            if name in values and name in variables:
                values[name] = _by_class(
                    values[name], variables[name].numpy(), axes, earlier["classes"], learner.setup.classes
                )
        knows_classes = set(learner.setup.classes) <= set(earlier["classes"])
    else:
        values = from_timm(values, backbone) | snapshot({name: backbone[name] for name in ("input.mean", "input.std")})
        knows_classes = False
    fitting = {
        name: value for name, value in values.items() if name in variables and value.shape == variables[name].shape
    }
    # A dense task's model has no layers for making embeddings.
    spare = [learner.backbone.top, *learner.backbone.taps] if "setup" in metadata else []
    top = {name for layer in filter(None, spare) for name in named_weights(layer)}
    if missing := [name for name in backbone if name not in fitting and name not in top]:
        raise InputError(
            f"{path} does not fit the backbone {learner.setup.model.backbone}: "
            f"it has no {missing[0]} of the right shape.",
            "Set model.backbone to the network that these weights belong to.",
        )
    assign(variables, fitting)
    return knows_classes and len(fitting) == len(variables)


def _require_same_activation(path: Path, before: str | None, now: str | None) -> None:
    if (before or "relu") != (now or "relu"):
        raise InputError(f"{path} was trained with another activation.", f"Set model.activation={before or 'null'}.")


def from_timm(values: Arrays, variables: dict[str, tf.Variable]) -> Arrays:
    """PyTorch keeps kernels as [out, in, height, width], and depthwise ones as [channels, 1, height, width]."""
    converted = {}
    for name in values.keys() & variables.keys():
        value = values[name].transpose(2, 3, 1, 0) if values[name].ndim == 4 else values[name].T
        is_depthwise = value.ndim == 4 and value.shape[2] == 1
        converted[name] = (value.transpose(0, 1, 3, 2) if is_depthwise else value).astype(np.float32)
    return converted


def _by_class(
    old: np.ndarray, fresh: np.ndarray, axes: tuple[int, ...], before: list[str], now: list[str]
) -> np.ndarray:
    """`fresh`, with what `old` knew of each class. Entries after the classes, such as the background, stay last."""
    shared = [name for name in now if name in before]
    source = [np.arange(size) for size in old.shape]
    target = [np.arange(size) for size in fresh.shape]
    for axis in axes:
        source[axis] = np.array([*map(before.index, shared), *range(len(before), old.shape[axis])], int)
        target[axis] = np.array([*map(now.index, shared), *range(len(now), fresh.shape[axis])], int)
    if [*map(len, source)] != [*map(len, target)]:
        return old
    merged = fresh.copy()
    merged[np.ix_(*target)] = old[np.ix_(*source)]
    return merged
