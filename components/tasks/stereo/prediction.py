"""A stereo network's results: the left view's disparity, in its own pixels."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.core.files import some
from striate.components.data import images
from striate.components.data.formats import stereo_pairs
from striate.components.report import drawing
from striate.components.tasks.predictor import Description, Prediction, Predictor
from striate.configs.errors import InputError


class StereoPredictor(Predictor):
    columns = ("smallest", "median", "largest")
    max_whole_pixels = 4 * 1280**2

    def group_views(self, paths: list[str]) -> list[list[str]]:
        """Pairs files by name. Exactly two files with unrecognised names are taken as left and right."""
        pairs = list(stereo_pairs.pairs(paths))
        candidates = [[left, right] for left, right, _ in pairs if right]
        if not candidates and len(paths) != 2:
            raise InputError(
                f"There is no stereo pair among {some(paths)}.",
                "Name a left and a right image, or folders with im0 and im1, image_2 and image_3, or left and right.",
            )
        used = {path for pair in pairs if pair.right for path in pair}
        return candidates + [[pair.left] for pair in pairs if pair.left not in used] if candidates else [paths]

    def describe(self, prediction: Prediction) -> Description:
        values = prediction["disparity"]
        extremes = map(float, (values.min(), np.median(values[::4, ::4]), values.max()))
        return {"width": values.shape[1], "height": values.shape[0], **dict(zip(self.columns, extremes, strict=True))}

    def summary(self, description: Description) -> str:
        return "disparity from {smallest:.1f} to {largest:.1f} pixels, median {median:.1f}".format(**description)

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        return drawing.heat_map(prediction["disparity"] / max(np.quantile(prediction["disparity"][::4, ::4], 0.99), 1))

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        Path(f"{stem}.disparity.pfm").write_bytes(_pfm(prediction))
        super().save(prediction, photo, stem)

    def attachments(self, prediction: Prediction) -> dict[str, Any]:
        return {"disparity_pfm": base64.b64encode(_pfm(prediction)).decode()}


def _pfm(prediction: Prediction) -> bytes:
    return images.to_bytes(Image.fromarray(prediction["disparity"]), "PPM")


PREDICTOR = StereoPredictor
