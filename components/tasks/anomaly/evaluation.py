"""An anomaly detector's metrics, and its part of the report."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from striate.components.core import parallel
from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.anomaly import FALSE_ALARMS, NORMAL, AnomalyLabels, detection, synthetic
from striate.components.tasks.anomaly.data import defect_mask
from striate.components.tasks.anomaly.prediction import AnomalyPredictor
from striate.components.tasks.anomaly.threshold import is_too_low, threshold_for
from striate.components.tasks.evaluator import Row, Scores
from striate.components.tasks.predictor import Prediction
from striate.components.tasks.ranking import Ranking

BINS_PER_DOUBLING = 100  # of a pixel's score. Rows keep histograms, which give the pixel AUROC to about 1e-4.
LOWEST_SCORE = 2.0**-6
SCORE_SPREAD = 0.2  # good images' scores differ by about this share, so such a change could reorder them all
VALIDATION_IMAGES = 200
SHOWN = 12
PICTURE_SIDE = 200


class AnomalyEvaluator(detection.DetectionEvaluator):
    predictor: AnomalyPredictor
    metric_without_anomalies = "synthetic_auroc"
    metric_names = ("auroc", "pixel_auroc", "detection_rate", "false_alarm_rate", "synthetic_auroc")
    lower_is_better = ("false_alarm_rate",)

    def calibrate(self, validation: list[Example], labels: AnomalyLabels) -> None:
        """Frames of one video are closer to one another than a new image is, and so give too low a threshold.

        Validation images are of other scenes. If they show that, they set the threshold instead.
        """

        def score(example: Example) -> float:
            return float(self.predictor.predict(self.predictor.read(example.path))["anomaly_score"])

        good = [example for example in validation if example.target == NORMAL][:VALIDATION_IMAGES]
        scores = np.array(list(parallel.parallel_map(score, good)))
        if is_too_low(self.predictor.threshold, scores):
            self.predictor.threshold = threshold_for(scores)

    def evaluate_image(
        self, prediction: Prediction, photo: images.Photo, example: Example, labels: AnomalyLabels
    ) -> Row:
        result = self.predictor.describe(prediction)
        row = {key: result[key] for key in ("anomaly_score", "is_anomaly")}
        row |= {"truth": example.target, "quality": float(result["is_anomaly"] == (example.target != NORMAL))}
        if "mask" in example.files:
            mask = defect_mask(images.contents(example.files["mask"]), photo, example.files)
            row["defect_pixels"] = _histogram(prediction["anomaly_map"][mask])
            row["sound_pixels"] = _histogram(prediction["anomaly_map"][~mask])
        elif example.target == NORMAL and self.main_metric == "auroc":
            row["sound_pixels"] = _histogram(prediction["anomaly_map"])
        elif example.target == NORMAL:
            marked, _ = synthetic.add_defect(photo.image, int(example.pixel_hash[:8], 16))
            row["synthetic_score"] = float(self.predictor.predict(replace(photo, image=marked))["anomaly_score"])
        return row

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        return min(1.0, super().disagreement(first, second) / SCORE_SPREAD)

    def scores(self, rows: list[Row], labels: AnomalyLabels) -> Scores:
        metrics = {self.main_metric: self.weighted_metric(rows, labels)(np.ones(len(rows)))}
        if any(row.get("defect_pixels") for row in rows):
            metrics["pixel_auroc"] = pixel_auroc(rows)
        metrics |= detection.detection_metrics(rows)
        return Scores(metrics, metadata={"anomaly_threshold": repr(self.predictor.threshold)})

    def weighted_metric(self, rows: list[Row], labels: AnomalyLabels) -> Callable[[np.ndarray], float]:
        """Without real defects, each good image is ranked against the same images with a generated one."""
        if self.main_metric == "auroc":
            return detection.weighted_auroc(rows)
        scores = [row.get(key, 0) for key in ("anomaly_score", "synthetic_score") for row in rows]
        is_used = np.array(["synthetic_score" in row for row in rows])
        ranking = Ranking(np.repeat([False, True], len(rows)), np.array(scores))
        return lambda counts: ranking.auroc(np.tile(counts * is_used, 2))

    def baseline_score(self, rows: list[Row], labels: AnomalyLabels) -> float:
        return 0.5

    def sections(self, rows: list[Row], examples: list[Example], labels: AnomalyLabels) -> list[Section]:
        text = (
            f"An image is flagged if its score is above {self.predictor.threshold:.3g}. That is meant for "
            f"{FALSE_ALARMS:.0%} of good images, going by their scores against a memory made without them."
        )
        if self.main_metric != "auroc":
            text += (
                " There are no defects to test on, so synthetic_auroc is measured on generated scratches and stains. "
                "It shows that the model works, but not how many real defects it would find."
            )
        order = sorted(zip(rows, examples, strict=True), key=lambda pair: -pair[0]["anomaly_score"])
        groups = {
            "Missed defects": [pair for pair in order[::-1] if pair[0]["truth"] != NORMAL and not pair[0]["quality"]],
            "False alarms": [pair for pair in order if pair[0]["truth"] == NORMAL and not pair[0]["quality"]],
            "Defects found": [pair for pair in order[::-1] if pair[0]["truth"] != NORMAL and pair[0]["quality"]],
        }
        pictures = [self._pictures(title, chosen) for title, chosen in groups.items() if chosen]
        return [detection.threshold_section(rows, text), *pictures]

    def _pictures(self, title: str, chosen: list[tuple[Row, Example]]) -> Section:
        pictures = list(parallel.parallel_map(lambda pair: self._picture(*pair), chosen[:SHOWN]))
        text = f"{len(pictures)} of {len(chosen)}, the worst first: the outlines, the heat map, and any true mask."
        return Section(title, text, pictures=pictures, picture_width=2 * PICTURE_SIDE)

    def _picture(self, row: Row, example: Example) -> tuple[str, str]:
        prediction = self.predictor.predict(photo := self.predictor.decode(images.contents(example.path)))
        views = [self.predictor.overlay(prediction, photo), self.predictor.heat_map(prediction, photo)]
        if "mask" in example.files:
            views.append(drawing.heat_map(defect_mask(images.contents(example.files["mask"]), photo, example.files)))
        size = images.scale_size(photo.size, PICTURE_SIDE / max(photo.size))
        sheet = drawing.side_by_side([view.resize(size) for view in views])
        caption = f"{row['truth']}: {self.caption(row)}\n{'/'.join(Path(example.path).parts[-2:])}"
        return image_uri(sheet, max(sheet.size)), caption


def _histogram(scores: np.ndarray) -> list[list[int]]:
    """Each bin that is not empty, with its count."""
    steps = np.log2(np.nan_to_num(scores.ravel()).clip(LOWEST_SCORE, 1 / LOWEST_SCORE) / LOWEST_SCORE)
    counts = np.bincount((BINS_PER_DOUBLING * steps).astype(np.int16))
    return [[int(index), int(counts[index])] for index in np.flatnonzero(counts)]


def pixel_auroc(rows: list[Row]) -> float:
    """Over all pixels of the good images, and of the defective ones that have a mask."""
    totals: Counter[tuple[bool, int]] = Counter()
    for row in rows:
        for is_defect, key in ((True, "defect_pixels"), (False, "sound_pixels")):
            totals.update({(is_defect, index): count for index, count in row.get(key, ())})
    is_defect_bin, bins = np.array(list(totals)).T
    return Ranking(is_defect_bin.astype(bool), bins).auroc(np.array(list(totals.values()), float))


EVALUATOR = AnomalyEvaluator
