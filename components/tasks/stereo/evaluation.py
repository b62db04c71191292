"""Stereo metrics, pooled over the valid pixels of all test pairs, and the task's part of the report."""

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
from striate.components.tasks.stereo import StereoLabels
from striate.components.tasks.stereo.prediction import StereoPredictor
from striate.components.tasks.stereo.targets import true_disparity

LIMITS = (1, 2, 3)
SHOWN = 8
DISPARITY = "disparity"  # stands in for a class, as stereo has none


class StereoEvaluator(Evaluator[StereoLabels]):
    predictor: StereoPredictor
    main_metric = "bad_2"
    class_metric = "share within 2 pixels"
    metric_names = lower_is_better = ("end_point_error", "bad_1", "bad_2", "bad_3")

    def caption(self, row: Row) -> str:
        return f"{1 - row['quality']:.1%} off by over 2"

    def evaluate_image(
        self, prediction: Prediction, photo: images.Photo, example: Example, labels: StereoLabels
    ) -> Row:
        target = _true_disparity(example, photo)
        errors = np.abs(prediction["disparity"] - target)[target > 0]
        sums = {"end_point_error": float(errors.sum(dtype=float))} | {
            f"bad_{n}": int(np.sum(errors > n)) for n in LIMITS
        }
        histogram = np.bincount(target[target > 0].clip(0, photo.size[0]).astype(int)).tolist()
        return sums | {"known": errors.size, "histogram": histogram, "quality": 1 - sums["bad_2"] / errors.size}

    def disagreement(self, first: Prediction, second: Prediction) -> float:
        return float(np.mean(np.abs(first["disparity"] - second["disparity"]) > 1))

    def scores(self, rows: list[Row], labels: StereoLabels) -> Scores:
        known = sum(row["known"] for row in rows)
        return Scores({name: sum(row[name] for row in rows) / known for name in self.metric_names})

    def weighted_metric(self, rows: list[Row], labels: StereoLabels) -> Callable[[np.ndarray], float]:
        bad, known = np.array([[row["bad_2"], row["known"]] for row in rows], float).T
        return lambda counts: float(counts @ bad / (counts @ known))

    def classes_in(self, row: Row) -> set[str]:
        return {DISPARITY}

    def class_scores(self, rows: list[Row], labels: StereoLabels) -> dict[str, float]:
        return {DISPARITY: 1 - self.scores(rows, labels).metrics["bad_2"]}

    def worst_score(self, rows: list[Row], labels: StereoLabels) -> float:
        return 1.0

    def baseline_score(self, rows: list[Row], labels: StereoLabels) -> float:
        counts = np.zeros(max(len(row["histogram"]) for row in rows))
        for row in rows:
            counts[: len(row["histogram"])] += row["histogram"]
        return float(1 - np.convolve(counts, np.ones(4)).max() / counts.sum())

    def sections(self, rows: list[Row], examples: list[Example], labels: StereoLabels) -> list[Section]:
        pictures = []
        for row, example in worst_first(rows, examples, SHOWN):
            photo = self.predictor.read(*example.paths(self.predictor.model.views))
            target = _true_disparity(example, photo)
            predicted = self.predictor.predict(photo)["disparity"]
            maps = [target / target.max(), predicted / target.max(), np.abs(predicted - target) * (target > 0) / 4]
            views = [
                view.resize(images.within(photo.size, 400)) for view in (photo.image, *map(drawing.heat_map, maps))
            ]
            name = "/".join(Path(example.path).parts[-2:])
            pictures.append((image_uri(drawing.side_by_side(views), 1612), f"{name}: {self.caption(row)}"))
        text = "The worst test pairs first. Nearer is brighter; errors are brightest from 4 pixels; unknown is black."
        return [Section("Left view, truth, prediction and error", text, pictures=pictures, picture_width=1080)]

    def draw_training_example(self, example: dict[str, np.ndarray]) -> Image.Image:
        left = Image.fromarray(example["image"])
        right = Image.fromarray(example["right"])
        window = right.width - left.width  # the disparities that the crop searches
        return drawing.side_by_side([left, right, drawing.heat_map(example["disparity"] / window)])


def _true_disparity(example: Example, photo: images.Photo) -> np.ndarray:
    return true_disparity(images.contents(example.files["disparity"]), example, photo.size)


EVALUATOR = StereoEvaluator
