"""How disparities are named, scored and shown. Metrics pool the known pixels of all test pairs."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.core.files import some
from striate.components.data import images
from striate.components.data.dataset import Example, Labels
from striate.components.data.formats import stereo_pairs
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.scorer import Prediction, Row, Scorer, Scores
from striate.components.tasks.stereo.targets import true_disparity
from striate.configs.errors import InputError

LIMITS = (1, 2, 3)
SHOWN = 8
DISPARITY = "disparity"  # stands in for a class, as stereo has none


class StereoScorer(Scorer):
    main_metric = "bad_2"
    class_metric = "share within 2 pixels"
    metric_names = errors = ("end_point_error", "bad_1", "bad_2", "bad_3")
    columns = ("smallest", "median", "largest")
    max_whole_pixels = 4 * 1280**2

    def group_views(self, paths: list[str]) -> list[list[str]]:
        """Pairs by their names. Two files whose names say nothing are the left view and the right."""
        pairs = list(stereo_pairs.pairs(paths))
        candidates = [[left, right] for left, right, _ in pairs if right]
        if not candidates and len(paths) != 2:
            raise InputError(
                f"There is no stereo pair among {some(paths)}.",
                "Name a left and a right image, or folders with im0 and im1, image_2 and image_3, or left and right.",
            )
        used = {path for pair in pairs if pair.right for path in pair}
        return candidates + [[pair.left] for pair in pairs if pair.left not in used] if candidates else [paths]

    def describe(self, prediction: Prediction) -> dict[str, Any]:
        values = prediction["disparity"]
        spread = map(float, (values.min(), np.median(values[::4, ::4]), values.max()))
        return {"width": values.shape[1], "height": values.shape[0], **dict(zip(self.columns, spread, strict=True))}

    def summary(self, description: dict[str, Any]) -> str:
        return "disparity from {smallest:.1f} to {largest:.1f} pixels, median {median:.1f}".format(**description)

    def caption(self, row: Row) -> str:
        return f"{1 - row['quality']:.1%} off by over 2"

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        return drawing.heat_map(prediction["disparity"] / max(np.quantile(prediction["disparity"][::4, ::4], 0.99), 1))

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        Path(f"{stem}.disparity.pfm").write_bytes(_pfm(prediction))
        self.overlay(prediction, photo).save(f"{stem}.overlay.jpg", quality=90)

    def attachments(self, prediction: Prediction) -> dict[str, Any]:
        return {"disparity_pfm": base64.b64encode(_pfm(prediction)).decode()}

    def evaluate_image(self, prediction: Prediction, photo: images.Photo, example: Example, labels: Labels) -> Row:
        truth = _truth(example, photo)
        errors = np.abs(prediction["disparity"] - truth)[truth > 0]
        sums = {"end_point_error": float(errors.sum(dtype=float))} | {
            f"bad_{n}": int(np.sum(errors > n)) for n in LIMITS
        }
        histogram = np.bincount(truth[truth > 0].clip(0, photo.size[0]).astype(int)).tolist()
        return sums | {"known": errors.size, "histogram": histogram, "quality": 1 - sums["bad_2"] / errors.size}

    def scores(self, rows: list[Row], labels: Labels) -> Scores:
        known = sum(row["known"] for row in rows)
        return Scores({name: sum(row[name] for row in rows) / known for name in self.metric_names})

    def resampler(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        bad, known = np.array([[row["bad_2"], row["known"]] for row in rows], float).T
        return lambda counts: float(counts @ bad / (counts @ known))

    def classes_in(self, row: Row) -> set[str]:
        return {DISPARITY}

    def class_scores(self, rows: list[Row], labels: Labels) -> dict[str, float]:
        return {DISPARITY: 1 - self.scores(rows, labels).metrics["bad_2"]}

    def worst_score(self, rows: list[Row], labels: Labels) -> float:
        return 1.0

    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        counts = np.zeros(max(len(row["histogram"]) for row in rows))
        for row in rows:
            counts[: len(row["histogram"])] += row["histogram"]
        return float(1 - np.convolve(counts, np.ones(4)).max() / counts.sum())

    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
        pictures = []
        for row, example in sorted(zip(rows, examples, strict=True), key=lambda pair: pair[0]["quality"])[:SHOWN]:
            photo = self.read(*example.views)
            truth = _truth(example, photo)
            predicted = self.predict(photo)["disparity"]
            maps = [truth / truth.max(), predicted / truth.max(), np.abs(predicted - truth) * (truth > 0) / 4]
            views = [
                view.resize(images.within(photo.size, 400)) for view in (photo.image, *map(drawing.heat_map, maps))
            ]
            name = "/".join(Path(example.path).parts[-2:])
            pictures.append((image_uri(drawing.side_by_side(views), 1612), f"{name}: {self.caption(row)}"))
        text = "The worst test pairs first. Nearer is brighter; errors are brightest from 4 pixels; unknown is black."
        return [Section("Left view, truth, prediction and error", text, pictures=pictures, picture_width=1080)]


def _truth(example: Example, photo: images.Photo) -> np.ndarray:
    return true_disparity(images.contents(example.files["disparity"]), example, photo.size)


def _pfm(prediction: Prediction) -> bytes:
    return images.to_bytes(Image.fromarray(prediction["disparity"]), "PPM")


SCORER = StereoScorer
