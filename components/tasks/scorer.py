"""What a task gives evaluation, the gate and prediction. None of it needs TensorFlow."""

import abc
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from striate.components.core import parallel
from striate.components.data import images
from striate.components.data.dataset import Example, Labels
from striate.components.data.images import Photo
from striate.components.inference.model_file import ModelFile
from striate.components.report.page import Section

HEADROOM = 1.5  # a photo keeps this many times the network's resolution, so that the file's own filter comes last
DETAILED_SIDE = 1000  # and this longer side, where results have places in the image

Prediction = dict[str, np.ndarray]  # the model's outputs for one image
Row = dict[str, Any]  # JSON: how one test image went. `quality` runs from 0 (worst) to 1.


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)  # only classes that the test split can judge
    metadata: dict[str, str] = field(default_factory=dict)  # for the registered file, such as a score threshold


class Scorer(abc.ABC):
    main_metric: str  # the gate compares it
    errors: ClassVar[tuple[str, ...]] = ()  # the metrics for which lower is better
    class_metric: ClassVar[str]  # what `gate.class_floors` bound
    metric_names: ClassVar[tuple[str, ...]]
    columns: ClassVar[tuple[str, ...]]  # of predictions.csv
    max_whole_pixels: ClassVar[int] = images.MAX_PIXELS  # that the file can take at once, in bounded memory

    def __init__(self, model: ModelFile) -> None:
        self.model = model

    @property
    def direction(self) -> int:
        """The sign of a change for the better in the main metric."""
        return -1 if self.main_metric in self.errors else 1

    def adopt(self, metric: str) -> bool:
        """Makes `metric` the main one, to be compared with another model, if this model can be judged by it."""
        return metric == self.main_metric

    def group_views(self, paths: list[str]) -> list[list[str]]:
        """Sorts image files into the views of each input."""
        return [[path] for path in paths]

    def calibrate(self, validation: list[Example], labels: Labels) -> None:  # noqa: B027 (most tasks need not)
        """Settles what must not be chosen on test images, such as a threshold."""

    def min_decode_size(self, size: images.Size) -> images.Size:
        """The least that a photo of this size may be shrunk to before the model sees it."""
        return size

    def decode(self, data: bytes, max_pixels: int = images.MAX_PIXELS) -> Photo:
        """For prediction. A JPEG far larger than the network's input is decoded at a reduced scale, as for training."""
        return images.decode_reduced(data, self.min_decode_size, max_pixels, self.model.pixels)

    def read(self, *views: str, side: int | None = None) -> Photo:
        """An input's files, with their values scaled as in training."""
        return images.read(*views, side=side, pixels=self.model.pixels)

    def predict(self, photo: Photo) -> Prediction:
        return {name: values[0] for name, values in self.model.run(*photo.batches()).items()}

    @abc.abstractmethod
    def describe(self, prediction: Prediction) -> dict[str, Any]:
        """The result as JSON, with classes by name."""

    @abc.abstractmethod
    def summary(self, description: dict[str, Any]) -> str:
        """The result in a line."""

    def attachments(self, prediction: Prediction) -> dict[str, Any]:
        """What an HTTP answer holds beside the description."""
        return {}

    def overlay(self, prediction: Prediction, photo: Photo) -> Image.Image:
        """The photo with the result drawn on it."""
        return photo.image

    def caption(self, row: Row) -> str:
        """How a test image went, in a few words."""
        return f"{row['quality']:.2f}"

    def table_rows(self, description: dict[str, Any]) -> list[dict[str, Any]]:
        """The result under `columns`."""
        return [description]

    def coco_results(self, description: dict[str, Any]) -> list[dict[str, Any]] | None:
        """The result as COCO's results file has it, without image ids; None if the task has no such form."""
        return None

    def save(self, prediction: Prediction, photo: Photo, stem: Path) -> None:  # noqa: B027 (not every task draws)
        """Write the pictures that `predict --out` gives, to files whose names start with `stem`."""

    def evaluate_images(self, examples: list[Example], labels: Labels) -> Iterator[Row]:
        """Each example's row, from its original files at their full size."""

        def row(example: Example) -> Row:
            photo = self.read(*example.views)
            named = {"id": example.id, "file": example.path} | ({"views": example.views} if photo.others else {})
            named |= {"pixel_hash": example.pixel_hash, "label_hash": example.label_hash}
            return {**named, **self.evaluate_image(self.predict(photo), photo, example, labels)}

        return parallel.parallel_map(row, examples)

    @abc.abstractmethod
    def evaluate_image(self, prediction: Prediction, photo: Photo, example: Example, labels: Labels) -> Row:
        """Compare with the truth. The model may be an older one, whose classes differ from `labels`."""

    @abc.abstractmethod
    def scores(self, rows: list[Row], labels: Labels) -> Scores: ...

    @abc.abstractmethod
    def resampler(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        """The main metric as a function of how many times each row counts."""

    @abc.abstractmethod
    def classes_in(self, row: Row) -> set[str]:
        """The names in `class_scores` that a test image truly shows."""

    def class_support(self, rows: list[Row]) -> Counter[str]:
        """How many images show each class."""
        return Counter(name for row in rows for name in self.classes_in(row))

    def class_scores(self, rows: list[Row], labels: Labels) -> dict[str, float]:
        """What the gate watches for a collapse, each from 0 (worst) to 1."""
        return {name: figures[self.class_metric] for name, figures in self.scores(rows, labels).by_class.items()}

    def sample_size(self, rows: list[Row], labels: Labels) -> int:
        """How many images the main metric rests on."""
        return sum(bool(self.classes_in(row)) for row in rows)

    def worst_score(self, rows: list[Row], labels: Labels) -> float:
        """The main metric of a model that fails outright."""
        return 0.0

    @abc.abstractmethod
    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        """The main metric of the best predictor that never looks at the image."""

    @abc.abstractmethod
    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
        """This task's part of the report."""
