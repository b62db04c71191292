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
from striate.models.backbones import entry_for
from striate.models.backbones.base import Backbone
from striate.models.layers.variables import key_of

FORMAT = "1"


def named_weights(model: keras.Layer) -> dict[str, tf.Variable]:
    return {key_of(weight): weight.value for weight in model.weights}


def snapshot(variables: dict[str, tf.Variable]) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def assign(variables: dict[str, tf.Variable], values: Arrays) -> None:
    for name, value in values.items():
        variables[name].assign(value.astype(np.float32, copy=False))


def save(path: Path, values: Arrays, setup: Setup) -> None:
    path.write_bytes(
        safetensors.numpy.save(values, {"striate_format": FORMAT, "setup": setup.model_dump_json(by_alias=True)})
    )


def read(path: Path) -> tuple[Arrays, dict[str, str]]:
    try:
        with safetensors.safe_open(path, "np") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a readable safetensors file: {error}", "Fetch it again, or name another."
        ) from None


def published_file(backbone: str) -> Path | None:
    """None for a user's own network, which loads its weights itself. The hub is contacted only the first time."""
    import huggingface_hub

    if not (repository := entry_for(backbone).imagenet):
        return None
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        # The download itself would retry for half a minute before admitting that there is no network.
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, "model.safetensors"), timeout=30)
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client and its HTTP library have many types
        raise StriateError(
            f"The pretrained weights {repository} cannot be downloaded ({type(error).__name__}).",
            f"Check the network, or fetch https://huggingface.co/{repository}/resolve/main/model.safetensors elsewhere "
            "and add model.weights=FILE. model.weights=none trains from scratch.",
        ) from None


def load(learner: Learner, path: Path) -> bool:
    """Loads the backbone, and whatever part of the head the file has. Returns whether the head is complete."""
    values, metadata = read(path)
    if "setup" not in metadata:
        _assign_published(learner.backbone, values, path)
        return False
    earlier = json.loads(metadata["setup"])
    _require_same_activation(path, earlier["model"].get("activation"), learner.setup.model.activation)
    backbone = learner.backbone
    variables = named_weights(learner.model)
    backbone_names = list(named_weights(backbone))
    if earlier["task"] != learner.setup.task:
        values = {name: values[name] for name in backbone_names if name in values}
    for name, axes in learner.class_axes.items():
        if name in values and name in variables:
            fresh = variables[name].numpy()
            values[name] = _match_classes(values[name], fresh, axes, earlier["classes"], learner.setup.classes)
    # A dense task's model has no layers for making embeddings, so those may be missing.
    optional = {name for layer in (backbone.top, *backbone.auxiliary_heads) if layer for name in named_weights(layer)}
    required = [name for name in backbone_names if name not in optional]
    values = _early_stages(backbone, values) | values
    loaded = _assign_matching(variables, values, required, path, backbone)
    return loaded == len(variables) and set(learner.setup.classes) <= set(earlier["classes"])


def load_published(backbone: Backbone, path: Path) -> None:
    """Loads a published file such as timm's. It has no input mean and std, so the backbone keeps its own."""
    _assign_published(backbone, read(path)[0], path)


def _assign_published(backbone: Backbone, values: Arrays, path: Path) -> None:
    variables = named_weights(backbone)
    required = [name for name in variables if not name.startswith("input.")]
    values = backbone.convert_published(values)
    _assign_matching(variables, _early_stages(backbone, values) | values, required, path, backbone)


def _early_stages(backbone: Backbone, values: Arrays) -> Arrays:
    """The published weights of a transformer's convolutional stages, if it has such stages and `values` lack them."""
    lender = entry_for(backbone.options.name).early_stages
    if not lender or backbone.options.top or named_weights(backbone).keys() <= values.keys():
        return {}
    path = published_file(lender)
    assert path
    return backbone.convert_published(read(path)[0])


def _assign_matching(
    variables: dict[str, tf.Variable], values: Arrays, required: list[str], path: Path, backbone: Backbone
) -> int:
    """Assigns the values that match a variable in name and shape, and returns how many do."""
    matching = {
        name: values[name] for name in variables if name in values and values[name].shape == variables[name].shape
    }
    if missing := [name for name in required if name not in matching]:
        raise InputError(
            f"{path} does not fit the backbone {backbone.options.name}: it has no {missing[0]} of the right shape.",
            "Set model.backbone to the network that these weights belong to.",
        )
    assign(variables, matching)
    return len(matching)


def _require_same_activation(path: Path, before: str | None, now: str | None) -> None:
    if (before or "relu") != (now or "relu"):
        raise InputError(f"{path} was trained with another activation.", f"Set model.activation={before or 'null'}.")


def _match_classes(
    old: np.ndarray, fresh: np.ndarray, axes: tuple[int, ...], before: list[str], now: list[str]
) -> np.ndarray:
    """Copies shared classes' weights from `old` into `fresh`. Extra entries, such as the background, stay last."""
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
