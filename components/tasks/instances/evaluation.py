"""How found objects are named, scored and shown."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from striate.components.data import images
from striate.components.data.dataset import Example, Labels
from striate.components.inference.model_file import ModelFile
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.instances.average_precision import SIZES, CocoEvaluation
from striate.components.tasks.instances.overlay import draw_objects
from striate.components.tasks.instances.paste_masks import paste_mask
from striate.components.tasks.scorer import DETAILED_SIDE, HEADROOM, Prediction, Row, Scorer, Scores

VALIDATION_IMAGES = 500
SHOWN = 12
CURVES = 8  # classes in a chart
VARIANTS = ("", "50", "75", *(f"_{size}" for size in SIZES[1:]))


class InstancesScorer(Scorer):
    class_metric = "ap"
    metric_names = tuple(f"{kind}_ap{variant}" for kind in ("mask", "box") for variant in VARIANTS)
    columns = ("label", "score", "x1", "y1", "x2", "y2")

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.kinds = ["mask", "box"] if model.details["has_masks"] else ["box"]
        self.main_metric = f"{self.kinds[0]}_ap"
        self.threshold = float(model.metadata.get("score_threshold", 0.5))
        self._evaluations: deque[CocoEvaluation] = deque(maxlen=2)  # two kinds of one model, or one kind of two

    def calibrate(self, validation: list[Example], labels: Labels) -> None:
        rows = list(self.evaluate_images(validation[:VALIDATION_IMAGES], labels))
        self.threshold = round(CocoEvaluation(rows, labels.classes, "box").best_threshold(), 3)

    def min_decode_size(self, size: images.Size) -> images.Size:
        return images.within(size, max(DETAILED_SIDE, round(HEADROOM * self.model.details["image_size"])))

    def predict(self, photo: images.Photo) -> Prediction:
        detections = super().predict(photo)
        detections = {name: values[: detections["count"]] for name, values in detections.items() if name != "count"}
        boxes = detections["boxes"] * np.tile(np.divide(photo.size, photo.image.size), 2)
        return detections | {"boxes": boxes, "size": np.array(photo.size)}

    def describe(self, prediction: Prediction) -> dict[str, Any]:
        size = tuple(prediction["size"].tolist())
        objects = []
        for slot, (box, score, label) in enumerate(
            zip(*(prediction[name] for name in ("boxes", "scores", "classes")), strict=True)
        ):
            outline = paste_mask(prediction["masks"][slot], box, size) if "masks" in prediction else None
            box = [round(value, 2) for value in box.tolist()]
            objects.append(
                {"label": self.model.classes[label], "score": float(score), "box": box, "segmentation": outline}
            )
        return {"width": size[0], "height": size[1], "threshold": self.threshold, "objects": objects}

    def summary(self, description: dict[str, Any]) -> str:
        return ", ".join(f"{row['label']} ({row['score']:.0%})" for row in self.table_rows(description)) or "nothing"

    def table_rows(self, description: dict[str, Any]) -> list[dict[str, Any]]:
        sure = [obj for obj in description["objects"] if obj["score"] >= self.threshold]
        return [obj | dict(zip(self.columns[2:], obj["box"], strict=True)) for obj in sure]

    def coco_results(self, description: dict[str, Any]) -> list[dict[str, Any]]:
        ids = dict(zip(self.model.classes, self.model.details["category_ids"], strict=True))
        return [
            {"category_id": ids[obj["label"]], "bbox": _corner_and_size(obj["box"]), "score": obj["score"]}
            | ({"segmentation": obj["segmentation"]} if obj["segmentation"] else {})
            for obj in description["objects"]
        ]

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        self.overlay(prediction, photo).save(f"{stem}.overlay.jpg", quality=90)

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        sure = int(np.sum(prediction["scores"] >= self.threshold))  # they come first, and only their masks are pasted
        drawn = {name: values if name == "size" else values[:sure] for name, values in prediction.items()}
        return self._drawn(photo.whole(), self.describe(drawn)["objects"], self.threshold, 2048)

    def _drawn(self, image: Image.Image, objects: list[dict[str, Any]], threshold: float, side: int) -> Image.Image:
        sure = [obj for obj in objects if obj.get("score", 1) >= threshold]
        return draw_objects(image, sure, self.model.classes, side)

    def evaluate_image(self, prediction: Prediction, photo: images.Photo, example: Example, labels: Labels) -> Row:
        truth = example.target["objects"]
        detections = self.describe(prediction)["objects"]
        wanted = [entry for entry in truth if not entry["crowd"]]
        sure = [entry for entry in detections if entry["score"] >= 0.5]
        quality = float(not wanted and not sure)
        if wanted and sure:  # an F1 in which each object counts by its best overlap
            overlap = rle.iou(
                *([_corner_and_size(entry["box"]) for entry in part] for part in (sure, wanted)), [0] * len(wanted)
            )
            overlap *= [[first["label"] == second["label"] for second in wanted] for first in sure]
            quality = min(1.0, 2 * float(overlap.max(0).sum()) / (len(wanted) + len(sure)))
        return {"size": photo.size, "truth": truth, "found": detections, "quality": quality}

    def _evaluation(self, rows: list[Row], labels: Labels, kind: str) -> CocoEvaluation:
        for known in self._evaluations:
            if known.rows is rows and (known.classes, known.kind) == (labels.classes, kind):
                return known
        self._evaluations.append(CocoEvaluation(rows, labels.classes, kind))
        return self._evaluations[-1]

    def scores(self, rows: list[Row], labels: Labels) -> Scores:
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
        errors = evaluations["box"].errors(self.threshold)
        for index, name in enumerate(labels.classes):
            if (ap := main.average(label=index)) is not None:
                by_class[name] = {"ap": ap, "box ap": evaluations["box"].average(label=index) or 0.0, **errors[name]}
        return Scores(metrics, by_class, {"score_threshold": f"{self.threshold:.3f}"})

    def resampler(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        return self._evaluation(rows, labels, self.kinds[0]).resampler()

    def classes_in(self, row: Row) -> set[str]:
        return {entry["label"] for entry in row["truth"] if not entry["crowd"]}

    def class_scores(self, rows: list[Row], labels: Labels) -> dict[str, float]:
        evaluation = self._evaluation(rows, labels, self.kinds[0])
        scores = {name: evaluation.average(label=index) for index, name in enumerate(labels.classes)}
        return {name: score for name, score in scores.items() if score is not None}

    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        return 0.0  # that of finding nothing

    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
        from striate.components.report import charts

        main = self._evaluation(rows, labels, self.kinds[0])
        threshold = self.threshold
        errors = self._evaluation(rows, labels, "box").errors(threshold)
        curves = [
            (name, main.precision[0, :, index, 0])
            for index, name in enumerate(labels.classes)
            if main.average(label=index) is not None
        ]
        curves = sorted(curves, key=lambda curve: curve[1].mean())[: 3 * CURVES]
        recall = main.coco.params.recThrs
        pictures = []
        for row, example in sorted(zip(rows, examples, strict=True), key=lambda pair: pair[0]["quality"])[:SHOWN]:
            image = self.read(example.path).image
            sheet = drawing.side_by_side([self._drawn(image, row[part], threshold, 540) for part in ("truth", "found")])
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


def _corner_and_size(box: list[float]) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


SCORER = InstancesScorer
