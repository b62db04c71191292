"""Config checks that need the task or backbone table, or the disk. They run before any work."""

from pathlib import Path

from striate.components import tasks
from striate.components.data.flip_pairs import flipped_classes
from striate.components.ingest import sources
from striate.configs.errors import InputError
from striate.configs.loader import suggestion
from striate.configs.schema import Config
from striate.configs.tasks import TASKS
from striate.models.backbones import BACKBONES, FAST_BACKBONE, IMPORT_PATH, entry_for
from striate.pipeline.store import user_code
from striate.pipeline.tracking.registry import REFERENCE


def check_config(config: Config) -> None:
    sources.check(config.data)
    check_model(config)
    user_code.make_importable(config.model.backbone, config.train.loss)
    weights = config.model.weights
    if weights not in ("imagenet", "none") and not (
        Path(weights).is_file() if is_file(weights) else REFERENCE.fullmatch(weights)
    ):
        raise InputError(
            f"model.weights is {weights}, which does not exist.",
            "Use imagenet, none, a .safetensors file, NAME@alias or NAME/version.",
        )
    for key, bounds in (("floors", config.gate.floors), ("ceilings", config.gate.ceilings)):
        for name in bounds:
            if name not in (known := (evaluator := tasks.evaluator_type(config.task)).metric_names):
                raise InputError(f"gate.{key} names {name}, which is not a metric.", f"Use one of {', '.join(known)}.")
            if key == "floors" and name in evaluator.lower_is_better:
                raise InputError(f"gate.floors names {name}, for which lower is better.", "Move it to gate.ceilings.")


def check_model(config: Config) -> None:
    model = config.model
    if config.train.loss and model.head != "trained":
        raise InputError(f"model.head={model.head} is fitted without a loss.", "Remove train.loss or model.head.")
    if model.backbone == "auto":
        model = model.model_copy(update={"backbone": FAST_BACKBONE})  # the choice if the settings rule out all others
    is_custom = IMPORT_PATH.fullmatch(model.backbone)
    if is_custom:
        if model.activation:
            raise InputError(f"model.activation cannot change your own network, {model.backbone}.", "Remove it.")
    elif model.backbone not in BACKBONES:
        raise InputError(
            f"model.backbone is {model.backbone}, which is unknown.",
            f"{suggestion(model.backbone, BACKBONES)}Use auto, {', '.join(BACKBONES)}, or MODULE:FUNCTION.",
        )
    entry = entry_for(model.backbone)
    if TASKS[config.task].needs_pyramid and not entry.has_pyramid:
        raise InputError(f"{model.backbone} has no pyramid, so it can only classify.", "Choose another model.backbone.")
    if model.weights == "imagenet" and not (entry.imagenet or is_custom):
        raise InputError(f"{model.backbone} has no ImageNet weights.", "Add model.weights=none.")
    if model.weights == "imagenet" and model.activation not in (None, entry.activation):
        raise InputError(
            f"The ImageNet weights of {model.backbone} were not trained with {model.activation}.",
            "Add model.weights=none, or remove model.activation.",
        )
    if entry.is_transformer and model.activation:
        raise InputError(f"model.activation cannot change the transformer {model.backbone}.", "Remove it.")


def check_classes(config: Config, classes: list[str]) -> None:
    if config.export.flip and -1 in (twins := flipped_classes(classes)):
        raise InputError(f"export.flip would mirror {classes[twins.index(-1)]}, which has no twin.", "Remove it.")
    for name in config.gate.class_floors.keys() - {"*", *classes}:
        raise InputError(
            f"gate.class_floors names {name}, which is not a class.",
            f"{suggestion(name, classes)}Correct or remove it.",
        )


def is_file(weights: str) -> bool:
    return weights.endswith(".safetensors")
