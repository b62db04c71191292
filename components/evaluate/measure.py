"""Measures a model's quality and latency, with bootstrap resampling."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from striate.components.core.observer import SILENT, Observer
from striate.components.data.dataset import Example
from striate.components.data.labels import Labels
from striate.components.tasks.evaluator import Evaluator, Row
from striate.components.tasks.predictor import Predictor

RESAMPLES = 1000
TIMED_IMAGES = 9


def evaluate_all(
    evaluator: Evaluator, examples: list[Example], labels: Labels, observer: Observer = SILENT
) -> list[Row]:
    rows = []
    for row in evaluator.evaluate_images(examples, labels):
        rows.append(row)
        observer.progress(len(rows), len(examples), "test images")
    return rows


def bootstrap(metric: Callable[[np.ndarray], float], size: int) -> np.ndarray:
    """A metric on resampled test sets of `size` images."""
    random = np.random.default_rng(0)
    draws = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    return np.array([metric(counts) for counts in draws])


def paired_change(evaluator: Evaluator, rows: list[Row], before: list[Row], labels: Labels) -> tuple[float, np.ndarray]:
    """The change in the main metric from `before` to `rows`, on the same images, and its paired bootstrap."""
    new_metric, old_metric = (evaluator.weighted_metric(side, labels) for side in (rows, before))

    def change(counts: np.ndarray) -> float:
        return new_metric(counts) - old_metric(counts)

    return change(np.ones(len(rows))), bootstrap(change, len(rows))


def latency(predictor: Predictor, examples: list[Example]) -> float:
    """The median time of one decoded image through the model, in milliseconds."""
    seconds: list[float] = []
    for example in examples[:TIMED_IMAGES]:
        photo = predictor.read(*example.paths(predictor.model.views))
        before = time.perf_counter()
        predictor.predict(photo)
        seconds.append(time.perf_counter() - before)
        if sum(seconds) > 3:
            break
    return 1000 * statistics.median(seconds)
