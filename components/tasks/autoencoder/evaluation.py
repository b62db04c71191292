"""An autoencoder's threshold and metrics, and its part of the report."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.autoencoder import NORMAL, AutoencoderLabels
from striate.components.tasks.autoencoder.prediction import AutoencoderPredictor
from striate.components.tasks.evaluator import Evaluator, Row, Scores
from striate.components.tasks.predictor import DETAILED_SIDE, Prediction

FALSE_ALARMS = 0.05  # the share of normal validation images that the threshold flags
VALIDATION_IMAGES = 2000
SHOWN = 8


class AutoencoderEvaluator(Evaluator[AutoencoderLabels]):
    predictor: AutoencoderPredictor
    class_metric = "score"
    metric_names = ("auroc", "detection_rate", "false_alarm_rate", "reconstruction_error")
    lower_is_better = ("false_alarm_rate", "reconstruction_error")

    def __init__(self, predictor: AutoencoderPredictor) -> None:
        super().__init__(predictor)
        self.main_metric = "auroc" if predictor.labels.has_anomalies else "reconstruction_error"

    def use_metric(self, metric: str) -> bool:
        if metric in ("auroc", "reconstruction_error"):
            self.main_metric = metric
        return super().use_metric(metric)

    def calibrate(self, validation: list[Example], labels: AutoencoderLabels) -> None:
        normal = [example for example in validation if example.target == NORMAL][:VALIDATION_IMAGES]
        scores = sorted(row["anomaly_score"] for row in self.evaluate_images(normal, labels))
        # The split-conformal quantile: with 19 or more images, the false positive rate is at most FALSE_ALARMS.
        self.predictor.threshold = scores[min(len(scores), math.ceil((len(scores) + 1) * (1 - FALSE_ALARMS))) - 1]

    def caption(self, row: Row) -> str:
        return self.predictor.summary(row)

    def evaluate_image(
        self, prediction: Prediction, photo: images.Photo, example: Example, labels: AutoencoderLabels
    ) -> Row:
        result = self.predictor.describe(prediction)
        side = min(self.predictor.model.image_size, max(photo.size))
        pixels = np.asarray(photo.image.resize((side, side), Image.Resampling.BILINEAR)) / 255
        return result | {
            "truth": example.target,
            "quality": float(result["is_anomaly"] == (example.target != NORMAL)),
            "moments": [*pixels.mean((0, 1)).round(4), round(np.mean(pixels**2), 5)],
        }

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        scores = float(first["anomaly_score"]), float(second["anomaly_score"])
        return abs(scores[0] - scores[1]) / max(*scores, 1e-9)

    def scores(self, rows: list[Row], labels: AutoencoderLabels) -> Scores:
        scores, is_anomaly = _columns(rows)
        flagged = np.array([row["is_anomaly"] for row in rows])
        metrics = {"false_alarm_rate": flagged[~is_anomaly].mean(), "reconstruction_error": scores[~is_anomaly].mean()}
        if is_anomaly.any():
            metrics = {
                "auroc": _auroc(rows)(np.ones(len(rows))),
                "detection_rate": flagged[is_anomaly].mean(),
            } | metrics
        metadata = {"anomaly_threshold": repr(self.predictor.threshold)}
        return Scores({name: float(value) for name, value in metrics.items()}, metadata=metadata)

    def weighted_metric(self, rows: list[Row], labels: AutoencoderLabels) -> Callable[[np.ndarray], float]:
        if self.main_metric == "auroc":
            return _auroc(rows)
        scores, is_anomaly = _columns(rows)
        return lambda counts: float((counts * ~is_anomaly) @ scores / max(counts @ ~is_anomaly, 1))

    def classes_in(self, row: Row) -> set[str]:
        return {row["truth"]}

    def class_scores(self, rows: list[Row], labels: AutoencoderLabels) -> dict[str, float]:
        """The true negative rate for normal images, and max(0, 2 * AUROC - 1) for each kind of anomaly."""
        kinds = _by_kind(rows)
        if not (ordinary := kinds.pop(NORMAL, [])):
            return {}
        scores = {kind: max(0.0, 2 * _kind_auroc(own, ordinary) - 1) for kind, own in kinds.items()}
        return {NORMAL: float(np.mean([not row["is_anomaly"] for row in ordinary])), **scores}

    def sample_size(self, rows: list[Row], labels: AutoencoderLabels) -> int:
        ordinary = sum(row["truth"] == NORMAL for row in rows)
        return min(ordinary, len(rows) - ordinary) if self.main_metric == "auroc" else ordinary

    def worst_score(self, rows: list[Row], labels: AutoencoderLabels) -> float:
        return self.baseline_score(rows, labels)

    def baseline_score(self, rows: list[Row], labels: AutoencoderLabels) -> float:
        """An AUROC of 0.5, or the error of predicting the data's mean colour for every pixel."""
        if self.main_metric == "auroc":
            return 0.5
        moments = np.array([row["moments"] for row in rows])
        means = moments[:, :3]
        colour = moments[:, :3].mean(0)
        return float(np.sqrt((moments[:, 3] + np.mean(colour**2 - 2 * means * colour, 1)).clip(0)).mean())

    def sections(self, rows: list[Row], examples: list[Example], labels: AutoencoderLabels) -> list[Section]:
        from striate.components.report import charts

        kinds = _by_kind(rows)
        table: list[list[Any]] = [["kind", "test images", "share flagged", "auroc"]]
        for kind, own in kinds.items():
            area = "-" if kind == NORMAL else _kind_auroc(own, kinds[NORMAL])
            table.append([kind, len(own), float(np.mean([row["is_anomaly"] for row in own])), area])
        ranked = {kind: np.sort(_columns(own)[0])[:: len(own) // 200 + 1] for kind, own in kinds.items()}
        series = {kind: (scores, np.linspace(1, 0, len(scores))) for kind, scores in ranked.items()}
        order = sorted(zip(rows, examples, strict=True), key=lambda pair: -pair[0]["anomaly_score"])
        return [
            Section(
                "Threshold",
                f"An image is flagged above {self.predictor.threshold:.4f}, which {1 - FALSE_ALARMS:.0%} of ordinary "
                "validation images stay within.",
                table=table,
                charts=[charts.lines("Share of images above a score", "anomaly score", series)],
            ),
            self._pictures("Most unusual", order[:SHOWN]),
            self._pictures("Most ordinary", order[: -SHOWN - 1 : -1]),
        ]

    def _pictures(self, title: str, chosen: list[tuple[Row, Example]]) -> Section:
        pictures = []
        for row, example in chosen:
            prediction = self.predictor.predict(photo := self.predictor.read(example.path, side=DETAILED_SIDE))
            heat = drawing.overlay_heat_map(photo.image, self.predictor.error_map(prediction, photo))
            views = [photo.image, Image.fromarray(prediction["reconstruction"]), heat]
            sheet = drawing.side_by_side([view.resize((128, 128)) for view in views])
            pictures.append(
                (image_uri(sheet, 392), f"{row['truth']}: {self.predictor.summary(row)}\n{Path(example.path).name}")
            )
        return Section(title, "Image, reconstruction and error.", pictures=pictures, picture_width=260)


def _by_kind(rows: list[Row]) -> dict[str, list[Row]]:
    return {kind: [row for row in rows if row["truth"] == kind] for kind in sorted({row["truth"] for row in rows})}


def _kind_auroc(anomalies: list[Row], ordinary: list[Row]) -> float:
    return _auroc(anomalies + ordinary)(np.ones(len(anomalies) + len(ordinary)))


def _columns(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([row["anomaly_score"] for row in rows]), np.array([row["truth"] != NORMAL for row in rows])


def _auroc(rows: list[Row]) -> Callable[[np.ndarray], float]:
    """The AUROC as a function of per-row bootstrap counts, by the Mann-Whitney statistic. Sorts only once."""
    scores, is_anomaly = _columns(rows)
    ranks = np.unique(scores, return_inverse=True)[1]

    def area(counts: np.ndarray) -> float:
        anomalous = np.bincount(ranks, counts * is_anomaly)
        normal = np.bincount(ranks, counts * ~is_anomaly)
        pairs = anomalous.sum() * normal.sum()
        return float(anomalous @ (np.cumsum(normal) - normal / 2) / pairs) if pairs else 0.5

    return area


EVALUATOR = AutoencoderEvaluator
