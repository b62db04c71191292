"""A detector's threshold and COCO metrics, and its part of the report."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.evaluator import Evaluator, Row, Scores, worst_first
from striate.components.tasks.instances import InstancesLabels
from striate.components.tasks.instances.average_precision import SIZES, CocoEvaluation
from striate.components.tasks.instances.prediction import InstancesPredictor, xywh
from striate.components.tasks.predictor import Prediction

VALIDATION_IMAGES = 500
SHOWN = 12
CURVES = 8  # classes in a chart
VARIANTS = ("", "50", "75", *(f"_{size}" for size in SIZES[1:]))


class InstancesEvaluator(Evaluator[InstancesLabels]):
    predictor: InstancesPredictor
    class_metric = "ap"
    metric_names = tuple(f"{kind}_ap{variant}" for kind in ("mask", "box") for variant in VARIANTS)

    def __init__(self, predictor: InstancesPredictor) -> None:
        super().__init__(predictor)
        self.kinds = ["mask", "box"] if predictor.labels.has_masks else ["box"]
        self.main_metric = f"{self.kinds[0]}_ap"
        # Mask and box for one model, or one kind for two models.
        self._evaluations: deque[CocoEvaluation] = deque(maxlen=2)

    def calibrate(self, validation: list[Example], labels: InstancesLabels) -> None:
        rows = list(self.evaluate_images(validation[:VALIDATION_IMAGES], labels))
        self.predictor.threshold = round(CocoEvaluation(rows, labels.classes, "box").best_threshold(), 3)

    def evaluate_image(
        self, prediction: Prediction, photo: images.Photo, example: Example, labels: InstancesLabels
    ) -> Row:
        truth = example.target["objects"]
        detections = self.predictor.describe(prediction)["objects"]
        targets = [entry for entry in truth if not entry["crowd"]]
        confident = [entry for entry in detections if entry["score"] >= 0.5]
        quality = 0.0 if targets or confident else 1.0
        if targets and confident:  # a soft F1 in which each object counts by its best IoU
            overlap = rle.iou(
                *([xywh(entry["box"]) for entry in part] for part in (confident, targets)), [0] * len(targets)
            )
            overlap *= [[first["label"] == second["label"] for second in targets] for first in confident]
            quality = min(1.0, 2 * float(overlap.max(0).sum()) / (len(targets) + len(confident)))
        return {"size": photo.size, "truth": truth, "found": detections, "quality": quality}

    def _evaluation(self, rows: list[Row], labels: InstancesLabels, kind: str) -> CocoEvaluation:
        for known in self._evaluations:
            if known.rows is rows and (known.classes, known.kind) == (labels.classes, kind):
                return known
        self._evaluations.append(CocoEvaluation(rows, labels.classes, kind))
        return self._evaluations[-1]

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        """The change in each confident object's score, as a share of all scores. A missing object has the score 0."""
        changed = total = 0.0
        for own, other in ((first, second), (second, first)):
            scores = np.zeros_like(own["scores"])
            if len(own["scores"]) and len(other["scores"]):
                boxes = [[xywh(box) for box in side["boxes"].tolist()] for side in (own, other)]
                is_same = (rle.iou(*boxes, [0] * len(boxes[1])) >= 0.5) & (own["classes"][:, None] == other["classes"])
                scores = np.max(is_same * other["scores"], 1)
            is_confident = own["scores"] >= 0.5
            changed += float(np.abs(own["scores"] - scores) @ is_confident)
            total += float(own["scores"] @ is_confident)
        return changed / total if total else 0.0

    def scores(self, rows: list[Row], labels: InstancesLabels) -> Scores:
        metrics: dict[str, float] = {}
        evaluations = {kind: self._evaluation(rows, labels, kind) for kind in self.kinds}
        for kind, result in evaluations.items():
            values = [
                result.average() or 0.0,
                result.average(0),
                result.average(5),
                *(result.average(size=size) for size in SIZES[1:]),
            ]
            metrics |= {
                f"{kind}_ap{variant}": value
                for variant, value in zip(VARIANTS, values, strict=True)
                if value is not None
            }
        main = evaluations[self.kinds[0]]
        by_class = {}
        errors = evaluations["box"].errors(self.predictor.threshold)
        for index, name in enumerate(labels.classes):
            if (ap := main.average(label=index)) is not None:
                by_class[name] = {"ap": ap, "box ap": evaluations["box"].average(label=index) or 0.0, **errors[name]}
        return Scores(metrics, by_class, {"score_threshold": f"{self.predictor.threshold:.3f}"})

    def weighted_metric(self, rows: list[Row], labels: InstancesLabels) -> Callable[[np.ndarray], float]:
        return self._evaluation(rows, labels, self.kinds[0]).weighted_ap()

    def classes_in(self, row: Row) -> set[str]:
        return {entry["label"] for entry in row["truth"] if not entry["crowd"]}

    def class_scores(self, rows: list[Row], labels: InstancesLabels) -> dict[str, float]:
        evaluation = self._evaluation(rows, labels, self.kinds[0])
        scores = {name: evaluation.average(label=index) for index, name in enumerate(labels.classes)}
        return {name: score for name, score in scores.items() if score is not None}

    def baseline_score(self, rows: list[Row], labels: InstancesLabels) -> float:
        return 0.0  # the AP of detecting nothing

    def sections(self, rows: list[Row], examples: list[Example], labels: InstancesLabels) -> list[Section]:
        from striate.components.report import charts

        main = self._evaluation(rows, labels, self.kinds[0])
        threshold = self.predictor.threshold
        errors = self._evaluation(rows, labels, "box").errors(threshold)
        curves = [
            (name, main.precision[0, :, index, 0])
            for index, name in enumerate(labels.classes)
            if main.average(label=index) is not None
        ]
        curves = sorted(curves, key=lambda curve: curve[1].mean())[: 3 * CURVES]
        recall = main.coco.params.recThrs
        pictures = []
        for row, example in worst_first(rows, examples, SHOWN):
            image = self.predictor.read(example.path).image
            sheet = drawing.side_by_side([self.predictor.draw(image, row[part], 540) for part in ("truth", "found")])
            pictures.append((image_uri(sheet, 1084), Path(example.path).name))
        misses, alarms = (sum(counts[key] for counts in errors.values()) for key in ("missed", "false alarms"))
        return [
            Section(
                "Precision and recall",
                f"By {self.kinds[0]}, at an IoU of 0.5, weakest classes first. "
                f"The suggested score threshold is {threshold:.2f}, where F1 peaks on the validation images. "
                f"On the test images it misses {misses} objects and raises {alarms} false alarms.",
                charts=[
                    charts.lines(
                        "Precision",
                        "recall",
                        {name: (recall, values) for name, values in curves[start : start + CURVES]},
                        True,
                    )
                    for start in range(0, len(curves), CURVES)
                ],
            ),
            Section(
                "Truth and prediction",
                "The worst test images first, at the suggested threshold.",
                pictures=pictures,
                picture_width=540,
            ),
        ]

    def draw_training_example(self, example: dict[str, np.ndarray]) -> Image.Image:
        slots = np.flatnonzero(example["is_object"])
        classes = self.predictor.labels.classes
        colours = drawing.palette(len(classes))
        has_masks = self.predictor.labels.has_masks
        return drawing.draw_boxes(
            Image.fromarray(example["image"]),
            example["whole_boxes" if has_masks else "boxes"][slots][:, [1, 0, 3, 2]],
            [example["masks"][slot] / 255 if has_masks else None for slot in slots],
            [classes[label] for label in example["classes"][slots]],
            [colours[label] for label in example["classes"][slots]],
        )


EVALUATOR = InstancesEvaluator
