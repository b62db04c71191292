"""A classifier's metrics, and its part of the report."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.labels import Labels
from striate.components.report.page import Section, image_uri
from striate.components.tasks.classification.prediction import ClassificationPredictor
from striate.components.tasks.evaluator import Evaluator, Row, Scores
from striate.components.tasks.predictor import Prediction

CALIBRATION_BINS = 15
MISTAKES = 24


class ClassificationEvaluator(Evaluator[Labels]):
    predictor: ClassificationPredictor
    main_metric = "accuracy"
    class_metric = "recall"
    metric_names = ("accuracy", "top5_accuracy", "mean_recall", "macro_f1", "calibration_error")

    def caption(self, row: Row) -> str:
        return self.predictor.summary(row)

    def evaluate_image(self, prediction: Prediction, photo: images.Photo, example: Example, labels: Labels) -> Row:
        result = self.predictor.describe(prediction)
        return {
            "truth": example.target,
            "label": result["label"],
            "score": result["score"],
            "in_top": example.target in result["top"],
            "quality": float(result["label"] == example.target),
        }

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        """The total variation. Its mean estimates the share of changed labels, with far less noise than a count."""
        return float(np.abs(first["probabilities"] - second["probabilities"]).sum() / 2)

    def scores(self, rows: list[Row], labels: Labels) -> Scores:
        true_counts = Counter(row["truth"] for row in rows)
        predicted_counts = Counter(row["label"] for row in rows)
        hits = Counter(row["truth"] for row in rows if row["quality"])
        by_class = {
            name: {
                "precision": hits[name] / max(predicted_counts[name], 1),
                "recall": hits[name] / true_counts[name],
                "f1": 2 * hits[name] / (true_counts[name] + predicted_counts[name]),
                "test images": true_counts[name],
            }
            for name in labels.classes
            if true_counts[name]
        }
        confidence, right, sizes = _calibration(rows)
        metrics = {
            "accuracy": hits.total() / len(rows),
            "top5_accuracy": sum(row["in_top"] for row in rows) / len(rows),
            "mean_recall": sum(figures["recall"] for figures in by_class.values()) / len(by_class),
            "macro_f1": sum(figures["f1"] for figures in by_class.values()) / len(true_counts | predicted_counts),
            "calibration_error": float(np.abs(confidence - right) @ sizes / len(rows)),
        }
        return Scores(metrics, by_class)

    def weighted_metric(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        is_right = np.array([row["quality"] for row in rows])
        return lambda counts: float(counts @ is_right / counts.sum())

    def classes_in(self, row: Row) -> set[str]:
        return {row["truth"]}

    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        return max(Counter(row["truth"] for row in rows).values()) / len(rows)

    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
        from striate.components.report import charts

        counts = np.zeros((len(labels.classes),) * 2, int)
        index = {name: i for i, name in enumerate(labels.classes)}
        for row in rows:
            counts[index[row["truth"]], index[row["label"]]] += 1
        by_confidence = sorted(zip(rows, examples, strict=True), key=lambda pair: -pair[0]["score"])
        answered = np.arange(1, len(rows) + 1)
        accuracy = np.cumsum([row["quality"] for row, _ in by_confidence]) / answered
        cuts = np.unique(np.ceil(np.array([0.5, 0.8, 0.9, 0.95, 1]) * len(rows)).astype(int)) - 1
        mistakes = [(row, example) for row, example in by_confidence if not row["quality"]]
        confidence, right, _ = _calibration(rows)
        reliability = {"this model": (confidence, right), "ideal": ([0, 1], [0, 1])}
        return [
            Section("Confusion matrix", charts=[charts.confusion(counts, labels.classes)]),
            Section(
                "Confidence",
                "The accuracy when the model answers only where its score reaches a threshold.",
                table=[
                    ["coverage", "threshold", "accuracy"],
                    *(
                        [float(answered[cut] / len(rows)), by_confidence[cut][0]["score"], float(accuracy[cut])]
                        for cut in cuts
                    ),
                ],
                charts=[
                    charts.lines("Accuracy against coverage", "share answered", {"": (answered / len(rows), accuracy)}),
                    charts.lines("Accuracy against score", "score", reliability, unit_square=True),
                ],
            ),
            Section(
                "Most confident mistakes",
                f"{len(mistakes)} of {len(rows)} test images are wrong. A confident mistake is often a wrong label.",
                pictures=[
                    (
                        image_uri(self.predictor.read(example.path, side=320).image),
                        f"{row['truth']}, taken for {self.predictor.summary(row)}\n{Path(example.path).name}",
                    )
                    for row, example in mistakes[:MISTAKES]
                ],
            ),
        ]


def _calibration(rows: list[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean confidence, accuracy and size of each non-empty calibration bin."""
    scores, is_right = np.array([[row["score"], row["quality"]] for row in rows]).T
    bins = np.ceil(scores * CALIBRATION_BINS).astype(int)
    sizes = np.bincount(bins)
    used = sizes > 0
    return np.bincount(bins, scores)[used] / sizes[used], np.bincount(bins, is_right)[used] / sizes[used], sizes[used]


EVALUATOR = ClassificationEvaluator
