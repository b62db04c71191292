"""The reader interface: what a task provides to ingest, preprocessing and `striate check`."""

import abc
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from striate.components.data.dataset import Example, Finding
from striate.components.data.formats.place import Place
from striate.components.data.formats.read_log import ReadLog
from striate.components.data.images import Photo, Size
from striate.components.data.labels import Labels
from striate.components.data.records import Kind, RecordData
from striate.components.data.samples import scenes
from striate.configs.errors import InputError
from striate.configs.schema import Data


class Reader[TaskLabels: Labels](abc.ABC):
    features: ClassVar[dict[str, Kind]]  # what a record holds besides `id` and `image`
    view_folders: ClassVar[tuple[str, ...]] = ()  # folders that name a camera view, which `data.group_by` skips

    def write_files(self, data: Data, folder: Path) -> list[Finding]:
        """Writes data that is not yet files, such as the built-in sample, in a layout that `read` knows."""
        return scenes.write(folder)

    @abc.abstractmethod
    def recognises(self, place: Place) -> bool:
        """Whether the data looks like this task's, for `striate init`."""

    @abc.abstractmethod
    def read(self, place: Place) -> list[Example]:
        """Recognises the layout of a folder or annotation file, and lists its examples."""

    @abc.abstractmethod
    def label(self, examples: list[Example], data: Data, log: ReadLog) -> TaskLabels:
        """Determines the classes, applying `data.rename`. It may refine the examples' targets, and remove examples."""

    @abc.abstractmethod
    def classes_of(self, example: Example) -> list[str]:
        """The classes that an example shows. Splits and the gate are stratified by these."""

    def require_enough(self, examples: list[Example], labels: TaskLabels, data: Data) -> None:
        """Raises InputError if the split data leaves nothing to learn or to score."""

    @abc.abstractmethod
    def encode(
        self, example: Example, contents: dict[str, bytes], labels: TaskLabels, image_size: int
    ) -> list[RecordData]:
        """The records of one example: usually one, but a large image may be cut into tiles."""

    def working_size(self, size: Size, labels: TaskLabels) -> Size:
        """The size to which an image is shrunk, whatever the network's input."""
        return size

    def object_sizes(self, example: Example) -> list[tuple[float, float]]:
        """The width and height in pixels of each object that the network is to find."""
        return []

    def image_label(self, example: Example) -> str | None:
        """The label of the whole image, if the task has such a thing."""
        return None

    def target_from_label(self, label: str, origin: str) -> Any:
        """The target that a `relabel` row of `data.corrections` stands for. `origin` is the row's file and line."""
        raise InputError(f"{origin} relabels an image, but this task has no class for each.", "Use data.rename.")

    def has_objects(self, example: Example) -> bool:
        """Whether its target is a list of objects, as `object_checks` describes."""
        return False

    def find_label_issues(self, examples: list[Example], embeddings: np.ndarray) -> list[Finding]:
        """For `check`: likely wrong labels, from a pretrained network's embeddings [N, D]."""
        return []

    def draw(self, example: Example, photo: Photo, labels: TaskLabels) -> tuple[Image.Image, Image.Image | None]:
        """For `check`: the whole photo with its label drawn on it, and its mask if it has one."""
        return photo.image, None
