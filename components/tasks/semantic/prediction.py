"""A segmenter's results: a class map at the photo's own size. Large images are predicted in tiles."""

import base64
import functools
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.inference.helper_models import open_helper
from striate.components.inference.model_file import ModelFile
from striate.components.report import drawing
from striate.components.tasks.predictor import Description, Prediction, Predictor
from striate.components.tasks.semantic import SemanticLabels

WHOLE_PIXELS = 1280**2  # larger images are predicted in tiles
TILE = 1024
OVERLAP = 3 / 32  # each tile drops this share of its side at each border, where pixels lack context
TILE_ALIGNMENT = 32  # tiles start at multiples of this, so that their feature grids line up with the whole image's


class SemanticPredictor(Predictor):
    columns = ("label", "share")
    max_whole_pixels = 4 * WHOLE_PIXELS

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.labels = model.labels_as(SemanticLabels)
        self.colours = self.labels.colours or drawing.palette(len(self.labels.classes))
        self._large_side = float(model.metadata.get("large_side", math.inf))

    @functools.cached_property
    def _scale_probe(self) -> Any:
        return open_helper(self.model.metadata["scale_probe"])

    def network_size(self, size: images.Size) -> images.Size:
        """At most, for an image so large that its scale depends on what it shows."""
        side = self.labels.max_side
        return images.within(size, side) if side and max(size) <= self._large_side else size

    def predict(self, photo: images.Photo) -> Prediction:
        size = self.network_size(photo.size)
        if size[0] * size[1] > WHOLE_PIXELS and max(size) > self._large_side:
            height, width = self._scale_probe.run(None, {"image": photo.batches()[0]})[0].tolist()
            size = width, height
        if size[0] * size[1] <= WHOLE_PIXELS:
            labels = super().predict(photo)["labels"].astype(np.uint8)
        else:
            labels = self._in_tiles(photo.image.resize(size, Image.Resampling.BILINEAR))
        return {"labels": np.asarray(Image.fromarray(labels).resize(photo.size, Image.Resampling.NEAREST))}

    def _in_tiles(self, image: Image.Image) -> np.ndarray:
        size = image.size
        labels = np.empty(image.size[::-1], np.uint8)
        # The file must take each tile at its own scale. One at the edge may be longer by up to the alignment.
        unscaled = min(self._large_side, self.labels.max_side or math.inf) - TILE_ALIGNMENT
        side = max(int(min(TILE, unscaled)) // TILE_ALIGNMENT, 1) * TILE_ALIGNMENT
        overlap = round(OVERLAP * side / 16) * 16 or side // 8
        step = side - 2 * overlap
        for top, left in itertools.product(range(0, size[1], step), range(0, size[0], step)):
            x = max(0, min(left - overlap, (size[0] - side) // TILE_ALIGNMENT * TILE_ALIGNMENT))
            y = max(0, min(top - overlap, (size[1] - side) // TILE_ALIGNMENT * TILE_ALIGNMENT))
            tile = image.crop((x, y, min(size[0], max(x + side, left + step)), min(size[1], max(y + side, top + step))))
            predicted = self.model.run(np.asarray(tile)[None])["labels"][0]
            labels[top : top + step, left : left + step] = predicted[
                top - y : top - y + step, left - x : left - x + step
            ]
        return labels

    def describe(self, prediction: Prediction) -> Description:
        labels = prediction["labels"]
        counts = np.array(Image.fromarray(labels).histogram())
        shares = {
            self.labels.classes[index]: float(counts[index] / labels.size)
            for index in np.argsort(-counts)
            if counts[index]
        }
        return {"width": labels.shape[1], "height": labels.shape[0], "shares": shares}

    def summary(self, description: Description) -> str:
        return ", ".join(f"{name} {share:.1%}" for name, share in list(description["shares"].items())[:6])

    def table_rows(self, description: Description) -> list[dict[str, Any]]:
        return [{"label": name, "share": share} for name, share in description["shares"].items()]

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        drawing.palette_image(prediction["labels"], self.colours).save(f"{stem}.png", compress_level=3)
        super().save(prediction, photo, stem)

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        return drawing.overlay_labels(photo.whole(), prediction["labels"], self.colours)

    def attachments(self, prediction: Prediction) -> dict[str, Any]:
        png = images.to_bytes(drawing.palette_image(prediction["labels"], self.colours), "PNG")
        return {"classes": self.labels.classes, "labels_png": base64.b64encode(png).decode()}


PREDICTOR = SemanticPredictor
