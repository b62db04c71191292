"""A segmenter's metrics, all from one confusion matrix, and its part of the report."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.evaluator import Evaluator, Row, Scores, worst_first
from striate.components.tasks.predictor import Prediction
from striate.components.tasks.semantic import SemanticLabels, targets
from striate.components.tasks.semantic.iou import mean_iou
from striate.components.tasks.semantic.prediction import SemanticPredictor

SHOWN = 12


class SemanticEvaluator(Evaluator[SemanticLabels]):
    predictor: SemanticPredictor
    main_metric = "mean_iou"
    class_metric = "iou"
    metric_names = ("mean_iou", "pixel_accuracy")

    def evaluate_image(
        self, prediction: Prediction, photo: images.Photo, example: Example, labels: SemanticLabels
    ) -> Row:
        pairs = np.zeros(256 * 256, np.int64)
        true = _true_classes(example, photo, labels)
        predicted = prediction["labels"]
        for top in range(0, len(true), 512):  # in strips, since bincount widens each pixel to eight bytes
            codes = true[top : top + 512].astype(np.uint16) << 8 | predicted[top : top + 512]
            pairs += np.bincount(codes.ravel(), minlength=len(pairs))
        seen = np.flatnonzero(pairs[: len(labels.classes) << 8]).tolist()
        cells = [
            [labels.classes[code >> 8], self.predictor.model.labels.classes[code & 255], int(pairs[code])]
            for code in seen
        ]
        row = {"confusion": cells}
        return row | {"quality": mean_iou(*_intersection_and_union(_confusion([row], labels))) if cells else 1.0}

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        return float(np.mean(first["labels"] != second["labels"]))

    def scores(self, rows: list[Row], labels: SemanticLabels) -> Scores:
        counts = _confusion(rows, labels)
        intersection, union = _intersection_and_union(counts)
        by_class = {
            name: {
                "iou": float(intersection[index] / union[index]),
                "share of pixels": float(counts[index].sum() / counts.sum()),
            }
            for index, name in enumerate(labels.classes)
            if union[index]
        }
        return Scores(
            {
                "mean_iou": mean_iou(intersection, union),
                "pixel_accuracy": float(intersection.sum() / max(counts.sum(), 1)),
            },
            by_class,
        )

    def weighted_metric(self, rows: list[Row], labels: SemanticLabels) -> Callable[[np.ndarray], float]:
        intersections, unions = np.array(
            [_intersection_and_union(_confusion([row], labels)) for row in rows], float
        ).transpose(1, 0, 2)
        return lambda counts: mean_iou(counts @ intersections, counts @ unions)

    def classes_in(self, row: Row) -> set[str]:
        return {true for true, _, _ in row["confusion"]}

    def baseline_score(self, rows: list[Row], labels: SemanticLabels) -> float:
        pixels = _confusion(rows, labels).sum(1)
        return float(pixels.max() / max(pixels.sum(), 1) / max(np.count_nonzero(pixels), 1))

    def sections(self, rows: list[Row], examples: list[Example], labels: SemanticLabels) -> list[Section]:
        from striate.components.report import charts

        pictures = []
        for row, example in worst_first(rows, examples, SHOWN):
            photo = self.predictor.read(example.path)
            small = photo.image.resize(images.within(photo.size, 360))
            maps = [
                drawing.palette_image(x, self.predictor.colours)
                for x in (_true_classes(example, photo, labels), self.predictor.predict(photo)["labels"])
            ]
            sheet = drawing.side_by_side([small, *(image.resize(small.size).convert("RGB") for image in maps)])
            pictures.append((image_uri(sheet, 1088), f"{Path(example.path).name}: mean IoU {row['quality']:.2f}"))
        swatches = [
            (image_uri(Image.new("RGB", (80, 12), tuple(colour))), name)
            for name, colour in zip(labels.classes, self.predictor.colours, strict=True)
        ]
        return [
            Section("Confusion matrix", charts=[charts.confusion(_confusion(rows, labels)[:, :-1], labels.classes)]),
            Section("Colours", pictures=swatches, picture_width=80),
            Section(
                "Image, truth and prediction",
                "The worst test images first. Unlabelled pixels are black.",
                pictures=pictures,
                picture_width=540,
            ),
        ]

    def draw_training_example(self, example: dict[str, np.ndarray]) -> Image.Image:
        return drawing.overlay_labels(Image.fromarray(example["image"]), example["mask"], self.predictor.colours)


def _true_classes(example: Example, photo: images.Photo, labels: SemanticLabels) -> np.ndarray:
    mask = images.contents(example.files["mask"]) if "mask" in example.files else None
    return targets.class_map(example, mask, photo.size, photo.orientation, labels)


def _confusion(rows: list[Row], labels: SemanticLabels) -> np.ndarray:
    """Pixels [C, C + 1] by true and predicted class. The last column is for classes that only the model knows."""
    index = {name: place for place, name in enumerate(labels.classes)}
    counts = np.zeros((len(index), len(index) + 1), np.int64)
    for true, predicted, pixels in (cell for row in rows for cell in row["confusion"] if cell[0] in index):
        counts[index[true], index.get(predicted, -1)] += pixels
    return counts


def _intersection_and_union(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    intersection = np.diag(counts)
    return intersection, counts.sum(1) + counts.sum(0)[:-1] - intersection


EVALUATOR = SemanticEvaluator
