"""An autoencoder's results. An image's anomaly score is its RMS reconstruction error, from 0 to 1."""

from pathlib import Path

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.inference.model_file import ModelFile
from striate.components.report import drawing
from striate.components.tasks.predictor import Description, Prediction, Predictor


class AutoencoderPredictor(Predictor):
    columns = ("anomaly_score", "is_anomaly")

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.threshold = float(model.metadata.get("anomaly_threshold", 1))

    def network_size(self, size: images.Size) -> images.Size:
        return self.model.image_size, self.model.image_size

    def describe(self, prediction: Prediction) -> Description:
        score = float(prediction["anomaly_score"])
        return {"anomaly_score": score, "threshold": self.threshold, "is_anomaly": score > self.threshold}

    def summary(self, description: Description) -> str:
        return f"{'ANOMALY' if description['is_anomaly'] else 'ordinary'} (score {description['anomaly_score']:.4f})"

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        return drawing.overlay_heat_map(photo.whole(), self.error_map(prediction, photo))

    def error_map(self, prediction: Prediction, photo: images.Photo) -> np.ndarray:
        """Each pixel's RMS error, scaled to be 1 at four times the threshold."""
        size = images.within(photo.size, self.model.image_size)
        original, reconstruction = (
            np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32)
            for image in (photo.image, Image.fromarray(prediction["reconstruction"]))
        )
        return np.sqrt(np.mean((original - reconstruction) ** 2, 2)) / (4 * 255 * self.threshold + 1e-9)

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        Image.fromarray(prediction["reconstruction"]).resize(photo.size).save(f"{stem}.reconstruction.jpg", quality=90)
        super().save(prediction, photo, stem)


PREDICTOR = AutoencoderPredictor
