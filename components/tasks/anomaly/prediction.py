"""An anomaly detector's results: a score, and the outlines of the defects in the photo's own pixels."""

from pathlib import Path
from typing import Any

import contourpy
import numpy as np
from PIL import Image, ImageDraw

from striate.components.data import images
from striate.components.data.rasters import PixelFormat
from striate.components.inference.model_file import ModelFile
from striate.components.report import drawing
from striate.components.tasks.anomaly import AnomalyLabels
from striate.components.tasks.predictor import HEADROOM, Description, Prediction, Predictor
from striate.models.patch_grid import patch_grid

OUTLINE_SIDE = 128  # the map is smooth, so its contours are traced at this size
MAX_OUTLINE_LEVEL = 0.6  # of the way from the map's median to its peak, since smoothing can leave that under 1
HEAT_RANGE = (0.7, 1.25)  # times the threshold: the scores from black to the brightest colour
OUTLINE_COLOUR = (255, 40, 40)


def network_size(size: images.Size, image_size: int) -> images.Size:
    rows, columns = patch_grid(np.array(size[::-1], np.float32), image_size, np).astype(int).tolist()
    return columns, rows


def decode(data: bytes, image_size: int, pixels: PixelFormat, max_pixels: int = images.MAX_PIXELS) -> images.Photo:
    def min_size(size: images.Size) -> images.Size:
        return images.scale_size(network_size(size, image_size), HEADROOM)

    return images.decode_reduced(data, min_size, max_pixels, pixels)


class AnomalyPredictor(Predictor):
    columns = ("anomaly_score", "is_anomaly", "x1", "y1", "x2", "y2")

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.labels = model.labels_as(AnomalyLabels)
        self.threshold = float(model.metadata.get("anomaly_threshold", 1))

    def decode(self, data: bytes, max_pixels: int = images.MAX_PIXELS) -> images.Photo:
        return decode(data, self.model.image_size, self.labels.pixels, max_pixels)

    def predict(self, photo: images.Photo) -> Prediction:
        return super().predict(photo) | {"size": np.array(photo.size)}

    def describe(self, prediction: Prediction) -> Description:
        score = float(prediction["anomaly_score"])
        width, height = prediction["size"].tolist()
        return {
            "anomaly_score": score,
            "threshold": self.threshold,
            "is_anomaly": score > self.threshold,
            "width": width,
            "height": height,
            "defects": self._defects(prediction) if score > self.threshold else [],
        }

    def _defects(self, prediction: Prediction) -> list[dict[str, Any]]:
        """The regions around the map's peaks, the largest first."""
        heat = Image.fromarray(prediction["anomaly_map"])
        values = np.asarray(heat.resize(images.within(heat.size, OUTLINE_SIDE), Image.Resampling.BILINEAR))
        usual, peak = np.median(values), values.max()
        level = min((self.threshold + peak) / 2, usual + MAX_OUTLINE_LEVEL * (peak - usual))
        # Values lie at the cells' centres. Repeating the outermost ones lets an outline follow the image's edge.
        x, y = (
            ((np.arange(cells + 2) - 0.5) * side / cells).clip(0, side)
            for cells, side in zip(values.shape[::-1], prediction["size"], strict=True)
        )
        contours = contourpy.contour_generator(x, y, np.pad(values, 1, "edge"), fill_type="OuterOffset")
        defects = []
        for points, offsets in zip(*contours.filled(level, np.inf), strict=True):
            polygon = np.asarray(points)[: np.asarray(offsets)[1] - 1].round(1)  # without holes
            following = np.roll(polygon, -1, 0)
            area = abs(polygon[:, 0] @ following[:, 1] - polygon[:, 1] @ following[:, 0]) / 2
            box = [*polygon.min(0).tolist(), *polygon.max(0).tolist()]
            defects.append({"box": box, "area": round(float(area), 1), "polygon": polygon.tolist()})
        return sorted(defects, key=lambda defect: -defect["area"])

    def summary(self, description: Description) -> str:
        return f"{'ANOMALY' if description['is_anomaly'] else 'ordinary'} (score {description['anomaly_score']:.2f})"

    def table_rows(self, description: Description) -> list[dict[str, Any]]:
        return [dict(zip(self.columns[2:], defect["box"], strict=True)) for defect in description["defects"]]

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        draw = ImageDraw.Draw(image := photo.whole().copy())
        for defect in self.describe(prediction)["defects"]:
            closed = [*map(tuple, defect["polygon"]), tuple(defect["polygon"][0])]
            draw.line(closed, OUTLINE_COLOUR, max(2, max(image.size) // 250), "curve")
        return image

    def heat_map(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        """On the same scale for every image."""
        low, high = HEAT_RANGE
        return drawing.overlay_heat_map(photo.image, (prediction["anomaly_map"] / self.threshold - low) / (high - low))

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        self.heat_map(prediction, photo).save(f"{stem}.heat.jpg", quality=90)
        super().save(prediction, photo, stem)


PREDICTOR = AnomalyPredictor
