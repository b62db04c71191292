"""An autoencoder's threshold and metrics, and its part of the report."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.anomaly import FALSE_ALARMS, NORMAL, AnomalyLabels, detection
from striate.components.tasks.anomaly.threshold import threshold_for
from striate.components.tasks.autoencoder.prediction import AutoencoderPredictor
from striate.components.tasks.evaluator import Row, Scores
from striate.components.tasks.predictor import DETAILED_SIDE, Prediction

VALIDATION_IMAGES = 2000
SHOWN = 8


class AutoencoderEvaluator(detection.DetectionEvaluator):
    predictor: AutoencoderPredictor
    metric_without_anomalies = "reconstruction_error"
    metric_names = ("auroc", "detection_rate", "false_alarm_rate", "reconstruction_error")
    lower_is_better = ("false_alarm_rate", "reconstruction_error")

    def calibrate(self, validation: list[Example], labels: AnomalyLabels) -> None:
        normal = [example for example in validation if example.target == NORMAL][:VALIDATION_IMAGES]
        self.predictor.threshold = threshold_for(detection.columns(list(self.evaluate_images(normal, labels)))[1])

    def evaluate_image(
        self, prediction: Prediction, photo: images.Photo, example: Example, labels: AnomalyLabels
    ) -> Row:
        result = self.predictor.describe(prediction)
        side = min(self.predictor.model.image_size, max(photo.size))
        pixels = np.asarray(photo.image.resize((side, side), Image.Resampling.BILINEAR)) / 255
        return result | {
            "truth": example.target,
            "quality": float(result["is_anomaly"] == (example.target != NORMAL)),
            "moments": [*pixels.mean((0, 1)).round(4), round(np.mean(pixels**2), 5)],
        }

    def scores(self, rows: list[Row], labels: AnomalyLabels) -> Scores:
        is_anomaly, scores = detection.columns(rows)
        metrics = detection.detection_metrics(rows) | {"reconstruction_error": float(scores[~is_anomaly].mean())}
        return Scores(metrics, metadata={"anomaly_threshold": repr(self.predictor.threshold)})

    def weighted_metric(self, rows: list[Row], labels: AnomalyLabels) -> Callable[[np.ndarray], float]:
        if self.main_metric == "auroc":
            return detection.weighted_auroc(rows)
        is_anomaly, scores = detection.columns(rows)
        return lambda counts: float((counts * ~is_anomaly) @ scores / max(counts @ ~is_anomaly, 1))

    def baseline_score(self, rows: list[Row], labels: AnomalyLabels) -> float:
        """An AUROC of 0.5, or the error of predicting the data's mean colour for every pixel."""
        if self.main_metric == "auroc":
            return 0.5
        moments = np.array([row["moments"] for row in rows])
        means = moments[:, :3]
        colour = moments[:, :3].mean(0)
        return float(np.sqrt((moments[:, 3] + np.mean(colour**2 - 2 * means * colour, 1)).clip(0)).mean())

    def sections(self, rows: list[Row], examples: list[Example], labels: AnomalyLabels) -> list[Section]:
        order = sorted(zip(rows, examples, strict=True), key=lambda pair: -pair[0]["anomaly_score"])
        return [
            detection.threshold_section(
                rows,
                f"An image is flagged above {self.predictor.threshold:.4f}, which {1 - FALSE_ALARMS:.0%} of ordinary "
                "validation images stay within.",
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


EVALUATOR = AutoencoderEvaluator
