"""Builds a task's learner and its network: for a data set, or again from a weights file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from striate.components import tasks
from striate.components.preprocess.result import PreprocessResult
from striate.components.tasks.learner import Learner, Setup
from striate.components.train import weights
from striate.configs.errors import InputError
from striate.configs.schema import Config
from striate.models.backbones import BackboneError, build_backbone, custom
from striate.models.backbones.base import Backbone
from striate.models.backbones.dinov2 import Dinov2
from striate.models.layers.batch_norm import NormMode
from striate.models.network import building


def setup_for(config: Config, records: PreprocessResult) -> Setup:
    """The setup without data set statistics, which `build_learner` adds."""
    return Setup(
        task=records.task,
        classes=records.labels.classes,
        label_encoding=records.labels.encoding,
        image_size=records.image_size,
        colour=records.colour,
        seed=config.seed,
        model=config.model,
        augment=config.augment,
        train=config.train,
    )


def build_learner(
    setup: Setup, summaries: list[Any] | None = None, policy: str = "float32", replicas: int = 1
) -> Learner:
    """`summaries` are the training records'. Without them, the setup must have its statistics already."""
    learner_type = tasks.learner_type(setup.task)
    norm_mode: NormMode = "sync" if replicas > 1 else "train"
    with building(setup.seed, policy):
        backbone = _build_backbone(setup, norm_mode)
        if summaries is not None:
            setup = setup.with_stats(learner_type.dataset_stats(summaries, setup, backbone))
        return learner_type(setup, lambda learner: learner.build_model(backbone, norm_mode))


def _build_backbone(setup: Setup, norm_mode: NormMode) -> Backbone:
    settings = setup.model
    if settings.batch_norm == "frozen" or (settings.batch_norm == "auto" and setup.is_pretrained):
        norm_mode = "frozen"
    options = replace(
        tasks.learner_type(setup.task).backbone_options(setup),
        norm_mode=norm_mode,
        activation=settings.activation,
        image_size=setup.image_size,
    )
    try:
        backbone = build_backbone(settings.backbone, options)
    except BackboneError as error:
        raise InputError(f"The backbone {error.args[0]}", error.args[1]) from None
    if setup.is_pretrained:
        if isinstance(backbone, Dinov2):
            backbone.freeze_blocks(settings.tuned_blocks or 0)
        backbone.freeze(settings.frozen_stages)
    return backbone


def require_pretrained_weights(learner: Learner) -> None:
    """A custom backbone counts as pretrained by default. Freezing one with random weights would fail silently."""
    model = learner.setup.model
    is_presumed = isinstance(learner.backbone, custom.CustomBackbone) and model.weights == "imagenet"
    if is_presumed and not custom.brings_weights(learner.backbone, learner.setup.seed + 1):
        raise InputError(
            f"The backbone {model.backbone} loads no weights: its kernels are random.",
            "Load them in that function, or add model.weights=none to train from scratch.",
        )


def restore_learner(path: Path) -> Learner:
    """In float32, whatever precision it was trained in."""
    values, metadata = weights.read(path)
    if "setup" not in metadata:
        raise InputError(f"{path} was not written by Striate.", "Name a registered model, or its weights.safetensors.")
    learner = build_learner(Setup.model_validate_json(metadata["setup"]))
    weights.assign(weights.named_weights(learner.model), values)
    return learner
