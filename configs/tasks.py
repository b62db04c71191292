"""The task table. It lies here because the schema needs it; each task's code is in components/tasks/NAME/."""

from dataclasses import dataclass, field
from typing import Literal

# What the network gives an answer for. The planner's sizes and costs follow from it.
Unit = Literal["image", "patch", "pixel", "object"]


@dataclass(frozen=True)
class Task:
    recipe: str  # supplies the defaults of a config file that extends nothing
    # The settings that not every task reads. A setting listed anywhere is refused by the tasks that do not list it.
    settings: tuple[str, ...]
    # The exported file's inputs, each with the role of the example's file that feeds it.
    inputs: dict[str, str] = field(default_factory=lambda: {"image": "image"})
    has_classes: bool = True  # whether the labels have user-named classes
    needs_pyramid: bool = True  # rather than one embedding
    has_baselines: bool = False
    unit: Unit | None = None  # None if the recipe names its own network

    @property
    def views(self) -> list[str]:
        """The roles of the files that are the model's inputs."""
        return list(self.inputs.values())

    @property
    def can_be_averaged(self) -> bool:
        """Whether outputs can be averaged over models and over horizontal flips."""
        return "export.flip" in self.settings


# `striate init` tries the tasks from last to first, to find one that recognises the data.
TASKS = {
    "classification": Task(
        recipe="classify",
        settings=(
            *("data.tfds", "data.path_column", "data.label_column", "data.group_column"),
            *("augment.rotation", "augment.mixup", "model.head", "model.dropout"),
            *("train.loss", "train.label_smoothing", "train.head_warmup", "train.class_balance"),
            *("export.flip", "export.crops"),
        ),
        needs_pyramid=False,
        has_baselines=True,
        unit="image",
    ),
    "autoencoder": Task(recipe="autoencode", settings=("model.code_size",), has_classes=False),
    "semantic": Task(
        recipe="segment",
        settings=(
            *("data.box_format", "data.crowds", "data.classes", "data.colours", "data.ignore_label", "data.max_side"),
            *("augment.rotation", "model.decoder", "model.output_stride", "model.dropout"),
            *("train.loss", "train.class_balance", "train.dice", "export.flip"),
        ),
        unit="pixel",
    ),
    "instances": Task(
        recipe="instances",
        settings=(
            "data.box_format",
            "data.crowds",
            "data.mask_values",
            "data.classes",
            "model.preset",
            "model.tile_size",
            "model.dropout",
            "train.class_balance",
        ),
        unit="object",
    ),
    "stereo": Task(
        recipe="stereo",
        settings=("data.max_side", "augment.generated_objects", "model.max_disparity"),
        inputs={"left": "image", "right": "right"},
        has_classes=False,
    ),
    "multilabel": Task(
        recipe="multilabel",
        settings=(
            *("data.path_column", "data.label_column", "data.group_column", "data.box_format"),
            *("augment.rotation", "augment.mixup", "model.dropout"),
            *("train.loss", "train.label_smoothing", "train.head_warmup", "export.flip", "export.crops"),
        ),
        needs_pyramid=False,
        unit="image",
    ),
    "anomaly": Task(recipe="anomaly", settings=(), has_classes=False, unit="patch"),
}


def tasks_reading(key: str) -> list[str]:
    """The only tasks that read a setting; empty when all do."""
    return [name for name, task in TASKS.items() if key in task.settings]
