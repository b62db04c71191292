"""The task table, and what a task must provide.

A task is a folder of three modules, because they run in different places and feed different cache keys:
`reading` (ingest and Beam workers), `learning` (training and export; the only one with TensorFlow) and
`scoring` (evaluation and prediction).
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from PIL.Image import Image

    from striate.components.data.dataset import Example, Finding, Labels
    from striate.components.data.formats.place import Place
    from striate.components.data.formats.read_log import ReadLog
    from striate.components.data.images import Photo
    from striate.components.data.records import Kind, RecordData
    from striate.components.tasks.learner import Learner
    from striate.components.tasks.scorer import Scorer
    from striate.configs.schema import Data

TASKS = ("classification", "autoencoder", "semantic", "instances", "stereo")


class Reading(Protocol):
    FEATURES: dict[str, "Kind"]  # what a record holds besides `id` and `image`
    HAS_IMAGE_LABELS: bool  # one class an image, which its neighbours' can be checked against

    def write_files(self, data: "Data", folder: Path) -> list["Finding"]:
        """Put data that is not yet files (the built-in sample, TFDS) in `folder`, in a layout that `read` knows."""

    def recognises(self, place: "Place") -> bool:
        """Whether the data looks like this task's. `striate init` asks from the end of the table upwards."""

    def read(self, place: "Place") -> list["Example"]:
        """Recognise the layout of a folder or annotation file, and list its examples."""

    def label(self, examples: list["Example"], data: "Data", log: "ReadLog") -> "Labels":
        """Settle the classes, with `data.rename`. May refine the examples' targets, and take examples out."""

    def classes_of(self, example: "Example") -> list[str]: ...

    def require_enough(self, examples: list["Example"], labels: "Labels", data: "Data") -> None:
        """Raise InputError if the split data gives nothing to learn or to score."""

    def encode(
        self, example: "Example", contents: dict[str, bytes], labels: "Labels", image_size: int
    ) -> list["RecordData"]:
        """The records of one example: usually one, but a large image may be cut up."""

    def draw(self, example: "Example", photo: "Photo", labels: "Labels") -> tuple["Image", "Image | None"]:
        """For `check`: the whole photo with its label drawn on it, and its mask if it has one."""


def module_name(task: str, part: str) -> str:
    return f"{__name__}.{task}.{part}"


def reading(task: str) -> Reading:
    return importlib.import_module(module_name(task, "data"))  # type: ignore[return-value]


def learner_type(task: str) -> type["Learner"]:
    return importlib.import_module(module_name(task, "training")).LEARNER


def scorer_type(task: str) -> type["Scorer"]:
    return importlib.import_module(module_name(task, "evaluation")).SCORER
