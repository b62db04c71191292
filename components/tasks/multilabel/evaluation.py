"""A multi-label classifier's thresholds and metrics, and its part of the report.

N images, C classes.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.labels import Labels
from striate.components.report.page import Section, image_uri
from striate.components.tasks.evaluator import Evaluator, Row, Scores, worst_first
from striate.components.tasks.multilabel.prediction import USUAL_THRESHOLD, MultilabelPredictor
from striate.components.tasks.predictor import Prediction
from striate.components.tasks.ranking import Ranking, average_precisions, mean_ap

VALIDATION_IMAGES = 5000
MIN_POSITIVES = 3  # validation images of a class, below which its threshold stays the usual one
THRESHOLDS = np.linspace(0.02, 0.98, 49).round(2)
SMOOTHING = 0.1  # the standard deviation, in probability, over which F1 is averaged to find its peak
CHARTED_CLASSES = 8
MISTAKES = 24


class MultilabelEvaluator(Evaluator[Labels]):
    predictor: MultilabelPredictor
    main_metric = "mean_ap"
    class_metric = "ap"
    metric_names = ("mean_ap", "macro_f1", "micro_f1", "exact_match")

    def calibrate(self, validation: list[Example], labels: Labels) -> None:
        classes = self.predictor.model.labels.classes
        truth, probabilities, _ = _tables(list(self.evaluate_images(validation[:VALIDATION_IMAGES], labels)), classes)
        self.predictor.thresholds = dict(
            zip(classes, map(best_threshold, truth.T, probabilities.T, strict=True), strict=True)
        )

    def caption(self, row: Row) -> str:
        return self.predictor.summary(row)

    def evaluate_image(self, prediction: Prediction, photo: images.Photo, example: Example, labels: Labels) -> Row:
        result = self.predictor.describe(prediction)
        true, given = set(example.target), set(result["labels"])
        jaccard = len(true & given) / len(true | given) if true | given else 1.0
        return result | {"truth": example.target, "quality": jaccard}

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        """The expected number of labels that change, as a share of those given."""
        both = np.stack([first["probabilities"], second["probabilities"]])
        return float(np.abs(both[0] - both[1]).sum() / max(both.max(0).sum(), 1))

    def scores(self, rows: list[Row], labels: Labels) -> Scores:
        truth, probabilities, given = _tables(rows, labels.classes)
        hits, true_counts, given_counts = ((truth & given).sum(0), truth.sum(0), given.sum(0))
        precisions = average_precisions(truth, probabilities)(np.ones(len(rows)))
        by_class = {
            name: {
                "ap": float(precisions[index]),
                "precision": float(hits[index] / max(given_counts[index], 1)),
                "recall": float(hits[index] / true_counts[index]),
                "f1": float(2 * hits[index] / (true_counts[index] + given_counts[index])),
                "threshold": self.predictor.thresholds.get(name, USUAL_THRESHOLD),
                "test images": int(true_counts[index]),
            }
            for index, name in enumerate(labels.classes)
            if true_counts[index]
        }
        metrics = {
            "mean_ap": mean_ap(precisions),
            "macro_f1": _mean([figures["f1"] for figures in by_class.values()]),
            "micro_f1": float(2 * hits.sum() / max(true_counts.sum() + given_counts.sum(), 1)),
            "exact_match": float((truth == given).all(1).mean()),
        }
        return Scores(metrics, by_class, {"thresholds": json.dumps(self.predictor.thresholds)})

    def weighted_metric(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        truth, probabilities, _ = _tables(rows, labels.classes)
        by_class = average_precisions(truth, probabilities)
        return lambda counts: mean_ap(by_class(counts))

    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        """A constant score's AP is the class's share of the images."""
        return _mean([share for share in _tables(rows, labels.classes)[0].mean(0) if share])

    def classes_in(self, row: Row) -> set[str]:
        return set(row["truth"])

    def sample_size(self, rows: list[Row], labels: Labels) -> int:
        """An image without labels counts too, as a chance for a false alarm."""
        return len(rows) if any(row["truth"] for row in rows) else 0

    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
        from striate.components.report import charts

        truth, probabilities, _ = _tables(rows, labels.classes)
        by_class = self.scores(rows, labels).by_class
        curves: dict[str, Any] = {}
        for name in sorted(by_class, key=lambda name: by_class[name]["ap"])[:CHARTED_CLASSES]:
            index = labels.classes.index(name)
            curves[name] = Ranking(truth[:, index], probabilities[:, index]).curve(np.ones(len(rows)))
        wrong = sum(row["quality"] < 1 for row in rows)
        return [
            Section(
                "Precision and recall",
                "Each class's threshold is the one with the best F1 on the validation images."
                + (f" The chart has the {len(curves)} weakest classes." if len(by_class) > len(curves) else ""),
                charts=[charts.lines("Precision against recall", "recall", curves, unit_square=True)],
            ),
            Section(
                "Worst mistakes",
                f"{wrong} of {len(rows)} test images have a label too many or too few. "
                f"Here are {min(wrong, MISTAKES)} of them.",
                pictures=[
                    (
                        image_uri(self.predictor.read(example.path, side=320).image),
                        f"{', '.join(row['truth']) or 'no label'}, taken for {self.caption(row)}\n"
                        f"{Path(example.path).name}",
                    )
                    for row, example in worst_first(rows, examples, min(wrong, MISTAKES))
                ],
            ),
        ]


def best_threshold(is_positive: np.ndarray, probabilities: np.ndarray) -> float:
    """Where F1 peaks. It is smoothed first, or on few images one of them would decide."""
    if is_positive.sum() < MIN_POSITIVES:
        return USUAL_THRESHOLD
    given = probabilities >= THRESHOLDS[:, None]
    f1 = 2 * (given & is_positive).sum(1) / (given.sum(1) + is_positive.sum())
    kernel = np.exp(-(((THRESHOLDS[:, None] - THRESHOLDS) / SMOOTHING) ** 2) / 2)
    smoothed = kernel @ f1 / kernel.sum(1)
    # Of thresholds that are as good, the one nearest to the usual.
    return float(THRESHOLDS[np.argmax(smoothed - 1e-3 * np.abs(THRESHOLDS - USUAL_THRESHOLD))])


def _tables(rows: list[Row], classes: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[N, C] each: the true labels, the probabilities and the labels given. A class that the model lacks gets 0."""
    shape = (len(rows), len(classes))
    truth, given = (
        np.array([[name in row[key] for name in classes] for row in rows], bool).reshape(shape)
        for key in ("truth", "labels")
    )
    probabilities = np.array([[row["probabilities"].get(name, 0.0) for name in classes] for row in rows])
    return truth, probabilities.reshape(shape), given


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else 0.0


EVALUATOR = MultilabelEvaluator
