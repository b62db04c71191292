"""The checks of a config that need the tables or the disk. They run before any work."""

from pathlib import Path

from striate.components import tasks
from striate.components.data.flip_pairs import flipped_classes
from striate.components.ingest import sources
from striate.configs.errors import InputError
from striate.configs.loader import suggestion
from striate.configs.schema import Config
from striate.models.backbones import BACKBONES, IMPORT_PATH, entry_for
from striate.pipeline.store import user_code
from striate.pipeline.tracking.registry import REFERENCE


def check_config(config: Config) -> None:
    sources.check(config.data)
    _check_backbone(config)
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
            if name not in (known := (scorer := tasks.scorer_type(config.task)).metric_names):
                raise InputError(f"gate.{key} names {name}, which is not a metric.", f"Use one of {', '.join(known)}.")
            if key == "floors" and name in scorer.errors:
                raise InputError(f"gate.floors names {name}, for which lower is better.", "Move it to gate.ceilings.")


def _check_backbone(config: Config) -> None:
    model = config.model
    if own := IMPORT_PATH.fullmatch(model.backbone):
        user_code.locate(own["module"])
        if model.activation:
            raise InputError(f"model.activation cannot change your own network, {model.backbone}.", "Remove it.")
    elif model.backbone not in BACKBONES:
        raise InputError(
            f"model.backbone is {model.backbone}, which is unknown.",
            f"{suggestion(model.backbone, BACKBONES)}The backbones are {', '.join(BACKBONES)}, or MODULE:FUNCTION.",
        )
    entry = entry_for(model.backbone)
    if not (entry.has_pyramid or tasks.reading(config.task).HAS_IMAGE_LABELS):
        raise InputError(f"{model.backbone} has no pyramid, so it can only classify.", "Choose another model.backbone.")
    if model.weights == "imagenet" and not entry.imagenet:
        raise InputError(f"{model.backbone} has no ImageNet weights.", "Add model.weights=none.")
    if model.weights == "imagenet" and model.activation not in (None, entry.activation):
        raise InputError(
            f"The ImageNet weights of {model.backbone} were not trained with {model.activation}.",
            "Add model.weights=none, or remove model.activation.",
        )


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
