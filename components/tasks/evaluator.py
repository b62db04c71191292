"""The evaluator interface: a task's metrics for the evaluate step, the gate and `compare`. Needs no TensorFlow."""

import abc
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from striate.components import tasks
from striate.components.core import parallel
from striate.components.data.dataset import Example
from striate.components.data.images import Photo
from striate.components.data.labels import Labels
from striate.components.report.page import Section
from striate.components.tasks.predictor import Prediction, Predictor, open_predictor

# The result for one test image, as stored in a version's test_results.json. `quality` runs from 0 (worst) to 1.
Row = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float]
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)  # only classes that the test split shows
    metadata: dict[str, str] = field(default_factory=dict)  # for the registered file, such as a score threshold


class Evaluator[TaskLabels: Labels](abc.ABC):
    """`labels` are always the data's. The model may be an older one, with other classes."""

    main_metric: str  # the gate compares it
    metric_names: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    class_metric: ClassVar[str]  # what `gate.class_floors` bounds

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @property
    def direction(self) -> int:
        """The sign of an improvement in the main metric."""
        return -1 if self.main_metric in self.lower_is_better else 1

    def use_metric(self, metric: str) -> bool:
        """Makes `metric` the main one, for a comparison with another model. False if this model has no such metric."""
        return metric == self.main_metric

    def calibrate(self, validation: list[Example], labels: TaskLabels) -> None:
        """Tunes settings on validation images, such as a threshold, so that they are not tuned on test images."""

    def evaluate_images(self, examples: list[Example], labels: TaskLabels) -> Iterator[Row]:
        """Each example's row, from its original files at their full size."""

        def row(example: Example) -> Row:
            paths = example.paths(self.predictor.model.views)
            photo = self.predictor.read(*paths)
            identity: Row = {"id": example.id, "file": example.path}
            if len(paths) > 1:
                identity["views"] = paths
            identity |= {"pixel_hash": example.pixel_hash, "label_hash": example.label_hash}
            return identity | self.evaluate_image(self.predictor.predict(photo), photo, example, labels)

        return parallel.parallel_map(row, examples)

    @abc.abstractmethod
    def evaluate_image(self, prediction: Prediction, photo: Photo, example: Example, labels: TaskLabels) -> Row: ...

    @abc.abstractmethod
    def disagreement(self, first: Prediction, second: Prediction) -> float:
        """The share of the answer that differs between two models' predictions for one image, from 0 to 1."""

    @abc.abstractmethod
    def scores(self, rows: list[Row], labels: TaskLabels) -> Scores: ...

    @abc.abstractmethod
    def weighted_metric(self, rows: list[Row], labels: TaskLabels) -> Callable[[np.ndarray], float]:
        """The main metric as a function of how many times each row counts, for the bootstrap."""

    @abc.abstractmethod
    def baseline_score(self, rows: list[Row], labels: TaskLabels) -> float:
        """The main metric of the best predictor that ignores the image."""

    def worst_score(self, rows: list[Row], labels: TaskLabels) -> float:
        """The main metric of a model that fails outright."""
        return 0.0

    @abc.abstractmethod
    def classes_in(self, row: Row) -> set[str]:
        """The keys of `class_scores` that are in a test image's ground truth."""

    def class_support(self, rows: list[Row]) -> Counter[str]:
        """How many images show each class."""
        return Counter(name for row in rows for name in self.classes_in(row))

    def class_scores(self, rows: list[Row], labels: TaskLabels) -> dict[str, float]:
        """The per-class scores that the gate checks for collapse, each from 0 (worst) to 1."""
        return {name: figures[self.class_metric] for name, figures in self.scores(rows, labels).by_class.items()}

    def sample_size(self, rows: list[Row], labels: TaskLabels) -> int:
        """The number of images that contribute to the main metric."""
        return sum(1 for row in rows if self.classes_in(row))

    def caption(self, row: Row) -> str:
        """A short caption for one test image's result."""
        return f"{row['quality']:.2f}"

    @abc.abstractmethod
    def sections(self, rows: list[Row], examples: list[Example], labels: TaskLabels) -> list[Section]:
        """This task's part of the report."""

    def draw_training_example(self, example: dict[str, np.ndarray]) -> Image.Image:
        """An output of the learner's `train_transform`, for the report."""
        return Image.fromarray(example["image"])


def open_evaluator(path: Path, threads: int = 0) -> Evaluator[Any]:
    predictor = open_predictor(path, threads)
    return tasks.evaluator_type(predictor.model.task)(predictor)


def worst_first(rows: list[Row], examples: list[Example], count: int) -> list[tuple[Row, Example]]:
    return sorted(zip(rows, examples, strict=True), key=lambda pair: pair[0]["quality"])[:count]
