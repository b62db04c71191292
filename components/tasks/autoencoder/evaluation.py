"""How an autoencoder's results are named, scored and shown. An image's score is its RMS error, from 0 to 1."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data.dataset import Example, Labels
from striate.components.inference.model_file import ModelFile
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.autoencoder import NORMAL
from striate.components.tasks.scorer import DETAILED_SIDE, HEADROOM, Prediction, Row, Scorer, Scores

FALSE_ALARMS = 0.05  # the share of ordinary validation images that the threshold flags
VALIDATION_IMAGES = 2000
SHOWN = 8


class AutoencoderScorer(Scorer):
    class_metric = "score"
    metric_names = ("auroc", "detection_rate", "false_alarm_rate", "reconstruction_error")
    errors = ("false_alarm_rate", "reconstruction_error")
    columns = ("anomaly_score", "is_anomaly")

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.main_metric = "auroc" if model.details["has_anomalies"] else "reconstruction_error"
        self.threshold = float(model.metadata.get("anomaly_threshold", 1))

    def adopt(self, metric: str) -> bool:
        if metric in ("auroc", "reconstruction_error"):
            self.main_metric = metric
        return super().adopt(metric)

    def calibrate(self, validation: list[Example], labels: Labels) -> None:
        normal = [example for example in validation if example.target == NORMAL][:VALIDATION_IMAGES]
        scores = sorted(row["anomaly_score"] for row in self.evaluate_images(normal, labels))
        # At this rank a new ordinary image passes the threshold no more often than stated, from 19 images up.
        self.threshold = scores[min(len(scores), math.ceil((len(scores) + 1) * (1 - FALSE_ALARMS))) - 1]

    def min_decode_size(self, size: images.Size) -> images.Size:
        return (max(min(images.within(size, DETAILED_SIDE)), round(HEADROOM * self.model.details["image_size"])),) * 2

    def describe(self, prediction: Prediction) -> dict[str, Any]:
        score = float(prediction["anomaly_score"])
        return {"anomaly_score": score, "threshold": self.threshold, "is_anomaly": score > self.threshold}

    def summary(self, description: dict[str, Any]) -> str:
        return f"{'ANOMALY' if description['is_anomaly'] else 'ordinary'} (score {description['anomaly_score']:.4f})"

    def caption(self, row: Row) -> str:
        return self.summary(row)

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        return drawing.overlay_heat_map(photo.whole(), self._heat(prediction, photo))

    def _heat(self, prediction: Prediction, photo: images.Photo) -> np.ndarray:
        """The error at each place. It is 1 at four times the threshold."""
        size = images.within(photo.size, self.model.details["image_size"])
        seen, made = (
            np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32)
            for image in (photo.image, Image.fromarray(prediction["reconstruction"]))
        )
        return np.sqrt(np.mean((seen - made) ** 2, 2)) / (4 * 255 * self.threshold + 1e-9)

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        Image.fromarray(prediction["reconstruction"]).resize(photo.size).save(f"{stem}.reconstruction.jpg", quality=90)
        self.overlay(prediction, photo).save(f"{stem}.overlay.jpg", quality=90)

    def evaluate_image(self, prediction: Prediction, photo: images.Photo, example: Example, labels: Labels) -> Row:
        result = self.describe(prediction)
        side = min(self.model.details["image_size"], max(photo.size))
        pixels = np.asarray(photo.image.resize((side, side), Image.Resampling.BILINEAR)) / 255
        return result | {
            "truth": example.target,
            "quality": float(result["is_anomaly"] == (example.target != NORMAL)),
            "moments": [*pixels.mean((0, 1)).round(4), round(np.mean(pixels**2), 5)],
        }

    def scores(self, rows: list[Row], labels: Labels) -> Scores:
        scores, is_odd = _columns(rows)
        flagged = np.array([row["is_anomaly"] for row in rows])
        metrics = {"false_alarm_rate": flagged[~is_odd].mean(), "reconstruction_error": scores[~is_odd].mean()}
        if is_odd.any():
            metrics = {"auroc": _auroc(rows)(np.ones(len(rows))), "detection_rate": flagged[is_odd].mean()} | metrics
        metadata = {"anomaly_threshold": repr(self.threshold)}
        return Scores({name: float(value) for name, value in metrics.items()}, metadata=metadata)

    def resampler(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        if self.main_metric == "auroc":
            return _auroc(rows)
        scores, is_odd = _columns(rows)
        return lambda counts: float((counts * ~is_odd) @ scores / max(counts @ ~is_odd, 1))

    def classes_in(self, row: Row) -> set[str]:
        return {row["truth"]}

    def class_scores(self, rows: list[Row], labels: Labels) -> dict[str, float]:
        """The share of ordinary images that are not flagged, and for each kind of anomaly how far its AUROC is from
        chance towards 1.
        """
        kinds = _by_kind(rows)
        if not (ordinary := kinds.pop(NORMAL, [])):
            return {}
        scores = {kind: max(0.0, 2 * _kind_auroc(own, ordinary) - 1) for kind, own in kinds.items()}
        return {NORMAL: float(np.mean([not row["is_anomaly"] for row in ordinary])), **scores}

    def sample_size(self, rows: list[Row], labels: Labels) -> int:
        ordinary = sum(row["truth"] == NORMAL for row in rows)
        return min(ordinary, len(rows) - ordinary) if self.main_metric == "auroc" else ordinary

    def worst_score(self, rows: list[Row], labels: Labels) -> float:
        return self.baseline_score(rows, labels)

    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        """Chance, or the error of painting every image in the data's mean colour."""
        if self.main_metric == "auroc":
            return 0.5
        moments = np.array([row["moments"] for row in rows])
        means = moments[:, :3]
        colour = moments[:, :3].mean(0)
        return float(np.sqrt((moments[:, 3] + np.mean(colour**2 - 2 * means * colour, 1)).clip(0)).mean())

    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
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
                f"An image is flagged above {self.threshold:.4f}, which {1 - FALSE_ALARMS:.0%} of ordinary validation "
                "images stay within.",
                table=table,
                charts=[charts.lines("Share of images above a score", "anomaly score", series)],
            ),
            self._pictures("Most unusual", order[:SHOWN]),
            self._pictures("Most ordinary", order[: -SHOWN - 1 : -1]),
        ]

    def _pictures(self, title: str, chosen: list[tuple[Row, Example]]) -> Section:
        pictures = []
        for row, example in chosen:
            prediction = self.predict(photo := self.read(example.path, side=DETAILED_SIDE))
            heat = drawing.overlay_heat_map(photo.image, self._heat(prediction, photo))
            views = [photo.image, Image.fromarray(prediction["reconstruction"]), heat]
            sheet = drawing.side_by_side([view.resize((128, 128)) for view in views])
            pictures.append((image_uri(sheet, 392), f"{row['truth']}: {self.summary(row)}\n{Path(example.path).name}"))
        return Section(title, "Image, reconstruction and error.", pictures=pictures, picture_width=260)


def _by_kind(rows: list[Row]) -> dict[str, list[Row]]:
    return {kind: [row for row in rows if row["truth"] == kind] for kind in sorted({row["truth"] for row in rows})}


def _kind_auroc(anomalies: list[Row], ordinary: list[Row]) -> float:
    return _auroc(anomalies + ordinary)(np.ones(len(anomalies) + len(ordinary)))


def _columns(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([row["anomaly_score"] for row in rows]), np.array([row["truth"] != NORMAL for row in rows])


def _auroc(rows: list[Row]) -> Callable[[np.ndarray], float]:
    """The chance that an anomaly outscores an ordinary image, given how often each row counts. Sorts only once."""
    scores, is_odd = _columns(rows)
    ranks = np.unique(scores, return_inverse=True)[1]

    def area(counts: np.ndarray) -> float:
        odd = np.bincount(ranks, counts * is_odd)
        normal = np.bincount(ranks, counts * ~is_odd)
        pairs = odd.sum() * normal.sum()
        return float(odd @ (np.cumsum(normal) - normal / 2) / pairs) if pairs else 0.5

    return area


SCORER = AutoencoderScorer
