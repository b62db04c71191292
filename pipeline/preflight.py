"""The checks of a config that need the tables or the disk. They run before any work."""

from pathlib import Path

from striate.components import sources, tasks
from striate.configs.errors import InputError
from striate.configs.loader import suggestion
from striate.configs.schema import Config
from striate.models.backbones import BACKBONES
from striate.pipeline.registry import REFERENCE


def check_config(config: Config) -> None:
    sources.check(config.data)
    backbone, weights = config.model.backbone, config.model.weights
    if backbone not in BACKBONES:
        raise InputError(
            f"model.backbone is {backbone}, which is unknown.",
            f"{suggestion(backbone, BACKBONES)}The backbones are {', '.join(BACKBONES)}.",
        )
    if weights == "imagenet" and not BACKBONES[backbone].imagenet:
        raise InputError(f"{backbone} has no ImageNet weights.", "Add model.weights=none.")
    if weights not in ("imagenet", "none") and not (
        Path(weights).is_file() if is_file(weights) else REFERENCE.fullmatch(weights)
    ):
        raise InputError(
            f"model.weights is {weights}, which does not exist.",
            "Use imagenet, none, a .safetensors file, NAME@alias or NAME/version.",
        )
    for name in config.gate.floors:
        if name not in (known := tasks.scorer(config.task).metric_names):
            raise InputError(f"gate.floors names {name}, which is not a metric.", f"Use one of {', '.join(known)}.")


def check_classes(config: Config, classes: list[str]) -> None:
    for name in config.gate.class_floors.keys() - {"*", *classes}:
        raise InputError(
            f"gate.class_floors names {name}, which is not a class.",
            f"{suggestion(name, classes)}Correct or remove it.",
        )


def is_file(weights: str) -> bool:
    return weights.endswith(".safetensors")
