"""The predictor interface for `predict` and `serve`: from image bytes to named results. Needs no TensorFlow."""

import abc
import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from striate.components import tasks
from striate.components.data import images
from striate.components.data.images import Photo, Size
from striate.components.inference.model_file import ModelFile

HEADROOM = 1.5  # decode at this multiple of the network's resolution or more, so the ONNX model does the final resize
DETAILED_SIDE = 1000  # and at least this longer side, if results are drawn on it
Prediction = dict[str, np.ndarray]  # the model's outputs for one image
Description = dict[str, Any]  # the same as JSON, with classes by name


class Predictor(abc.ABC):
    columns: ClassVar[tuple[str, ...]]  # of predictions.csv
    draws_on_photo: ClassVar[bool] = True
    # The most that the model can take in one call, in bounded memory.
    max_whole_pixels: ClassVar[int] = images.MAX_PIXELS

    def __init__(self, model: ModelFile) -> None:
        self.model = model

    def group_views(self, paths: list[str]) -> list[list[str]]:
        """Groups image files into the views of each input."""
        return [[path] for path in paths]

    def network_size(self, size: Size) -> Size:
        """The size at which the network sees a photo of this size."""
        return size

    def min_decode_size(self, size: Size) -> Size:
        """The smallest size at which a photo may be decoded."""
        width, height = (math.ceil(HEADROOM * side) for side in self.network_size(size))
        if not self.draws_on_photo:
            return width, height
        detailed = images.within(size, DETAILED_SIDE)
        return max(width, detailed[0]), max(height, detailed[1])

    def decode(self, data: bytes, max_pixels: int = images.MAX_PIXELS) -> Photo:
        """A JPEG far larger than the network's input is decoded at a reduced scale, as for training."""
        return images.decode_reduced(data, self.min_decode_size, max_pixels, self.model.labels.pixels)

    def read(self, *views: str, side: int | None = None) -> Photo:
        """An input's files, at full size unless `side` is given, with their values scaled as in training."""
        return images.read(*views, side=side, pixels=self.model.labels.pixels)

    def predict(self, photo: Photo) -> Prediction:
        return {name: values[0] for name, values in self.model.run(*photo.batches()).items()}

    @abc.abstractmethod
    def describe(self, prediction: Prediction) -> Description: ...

    @abc.abstractmethod
    def summary(self, description: Description) -> str:
        """The result in one line."""

    def table_rows(self, description: Description) -> list[dict[str, Any]]:
        """The result under `columns`."""
        return [description]

    def coco_results(self, description: Description) -> list[dict[str, Any]] | None:
        """The result as COCO's results file has it, without image ids; None if the task has no such form."""
        return None

    def attachments(self, prediction: Prediction) -> dict[str, Any]:
        """What an HTTP response holds beside the description."""
        return {}

    def overlay(self, prediction: Prediction, photo: Photo) -> Image.Image:
        """The photo with the result drawn on it."""
        return photo.image

    def save(self, prediction: Prediction, photo: Photo, stem: Path) -> None:
        """Writes the pictures of `predict --out`, to files whose names start with `stem`."""
        if self.draws_on_photo:
            self.overlay(prediction, photo).save(f"{stem}.overlay.jpg", quality=90)


def open_predictor(path: Path, threads: int = 0) -> Predictor:
    model = ModelFile(path, threads)
    return tasks.predictor_type(model.task)(model)
