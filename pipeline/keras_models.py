"""Striate's networks as Keras models. Importing this module also lets `keras.saving.load_model` open saved ones."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf

from striate.components import tasks
from striate.components.core import version_files
from striate.components.export.keras_model import ServedModel
from striate.components.inference.model_file import ModelFile
from striate.components.plan.choose import choose_without_data
from striate.components.tasks.learner import Setup
from striate.components.train import weights as weights_files
from striate.components.train.build import build_learner, require_pretrained_weights, restore_learner
from striate.configs.errors import InputError
from striate.configs.loader import load_config
from striate.configs.schema import Config
from striate.configs.tasks import TASKS
from striate.models.backbones import BACKBONES
from striate.pipeline.commands.predict import model_path
from striate.pipeline.engine import preflight
from striate.pipeline.engine.starting_weights import backbone_of
from striate.pipeline.store import user_code
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking.registry import Registry


def create_model(
    recipe: str | Path | Config,
    *overrides: str,
    classes: Sequence[str] | int = (),
    backbone: str | None = None,
    weights: str | Path | None = "auto",
) -> keras.Model:
    """A recipe's network, with a fresh head. It takes RGB pixels from 0 to 255.

    `classes` are names, or their number. `weights` is `imagenet`, None, or a .safetensors file. `auto` keeps the
    recipe's, unless the backbone has no published weights. `overrides` are settings such as `model.frozen_stages=0`.
    """
    config = load_config(recipe, [*overrides, *([f"model.backbone={backbone}"] if backbone else [])])
    if weights != "auto":
        config = load_config(config, [f"model.weights={weights or 'none'}"])
    elif config.model.weights == "imagenet" and _has_no_published_weights(config.model.backbone):
        config = load_config(config, ["model.weights=none"])
    names = [str(index) for index in range(classes)] if isinstance(classes, int) else list(classes)
    _check(config, names)
    if config.model.backbone == "auto" and preflight.is_file(config.model.weights):
        config = load_config(config, [f"model.backbone={backbone_of(Path(config.model.weights))}"])
    choice = choose_without_data(config)
    config = choice.applied_to(config)
    setup = Setup(
        task=config.task,
        classes=names,
        image_size=choice.image_size,
        seed=config.seed,
        model=config.model,
        augment=config.augment,
        train=config.train,
    )
    learner = build_learner(
        setup,
        [tasks.learner_type(config.task).typical_summary(setup)],
        keras.config.dtype_policy().name,
        tf.distribute.get_strategy().num_replicas_in_sync,
    )
    require_pretrained_weights(learner)
    if preflight.is_file(config.model.weights):
        weights_files.load(learner, Path(config.model.weights))
    elif setup.is_pretrained and (published := weights_files.published_file(config.model.backbone)):
        weights_files.load(learner, published)
    return learner.model


def _has_no_published_weights(backbone: str) -> bool:
    return backbone in BACKBONES and not BACKBONES[backbone].imagenet


def _check(config: Config, classes: list[str]) -> None:
    model = config.model
    preflight.check_model(config)
    user_code.make_importable(model.backbone)
    if model.weights not in ("imagenet", "none") and not preflight.is_file(model.weights):
        raise InputError(
            f"The weights {model.weights} are not imagenet, None or a .safetensors file.",
            "For a registered model's network, use load_model(...).networks[0].",
        )
    if model.head != "trained":
        raise InputError(f"model.head={model.head} is fitted to data, which a new model lacks.", "Use `run`.")
    if TASKS[config.task].has_classes and not classes:
        raise InputError(f"A model for {config.task} needs its classes.", 'Add classes=["cat", "dog"].')


def load_model(model: str | Path, workspace: str | Path = DEFAULT, tracking_uri: str | None = None) -> keras.Model:
    """NAME@alias, NAME/version or a run's model.onnx, with that file's inputs and outputs. Or a saved .keras file.

    It computes in float32, even if the ONNX file is int8.
    """
    if Path(model).suffix == ".keras":
        if not Path(model).is_file():
            raise InputError(f"{model} does not exist.", "Correct the path.")
        return keras.saving.load_model(model)
    place = Workspace(workspace, tracking_uri)
    path = model_path(model, place)
    files = version_files.weights_beside(path)
    for file in files:
        user_code.make_importable(version_files.setup_of(file)["model"]["backbone"])
    learners = [restore_learner(file) for file in files]
    setups = [learner.setup.model_dump_json(by_alias=True) for learner in learners]
    return ServedModel([learner.model for learner in learners], setups, **_averaging(ModelFile(path), place))


def _averaging(model: ModelFile, workspace: Workspace) -> dict[str, bool]:
    """`export.flip` and `export.crops`. Files of releases up to 0.4.0 do not say, but their MLflow runs do."""
    if "averaging" in model.metadata:
        return json.loads(model.metadata["averaging"])
    params = {}
    if TASKS[model.task].can_be_averaged:
        workspace.require_store()
        registry = Registry(workspace)
        with registry.reachable():
            params = registry.client.get_run(model.metadata["run_id"]).data.params
    return {name: params.get(f"export.{name}") == "True" for name in ("flip", "crops")}


def _register_classes() -> None:
    """Keras loads only classes whose modules have been imported."""
    for task in TASKS:
        tasks.learner_type(task)
    for entry in BACKBONES.values():
        importlib.import_module(entry.module)


_register_classes()
