"""How a segmenter's results are named, scored and shown. Every metric comes from one confusion matrix."""

import base64
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.data.dataset import Example, Labels
from striate.components.report import drawing
from striate.components.report.page import Section, image_uri
from striate.components.tasks.scorer import DETAILED_SIDE, HEADROOM, Prediction, Row, Scorer, Scores
from striate.components.tasks.semantic import targets

WHOLE_PIXELS = 1280**2  # larger images are predicted in tiles
TILE = 1024
OVERLAP = 96  # each tile drops its outer `OVERLAP` pixels, which saw too little around them
SHOWN = 12


class SemanticScorer(Scorer):
    main_metric = "mean_iou"
    class_metric = "iou"
    metric_names = ("mean_iou", "pixel_accuracy")
    columns = ("label", "share")
    max_whole_pixels = 4 * WHOLE_PIXELS

    @property
    def colours(self) -> drawing.Colours:
        return self.model.details["colours"] or drawing.palette(len(self.model.classes))

    def min_decode_size(self, size: images.Size) -> images.Size:
        side = self.model.details["max_side"]
        return images.within(size, max(DETAILED_SIDE, round(HEADROOM * side))) if side else size

    def predict(self, photo: images.Photo) -> Prediction:
        side = self.model.details["max_side"]
        size = images.within(photo.size, side) if side else photo.size
        if size[0] * size[1] <= WHOLE_PIXELS:
            labels = super().predict(photo)["labels"].astype(np.uint8)
        else:
            labels = self._in_tiles(photo.image.resize(size, Image.Resampling.BILINEAR))
        return {"labels": np.asarray(Image.fromarray(labels).resize(photo.size, Image.Resampling.NEAREST))}

    def _in_tiles(self, image: Image.Image) -> np.ndarray:
        size = image.size
        labels = np.empty(image.size[::-1], np.uint8)
        step = TILE - 2 * OVERLAP
        for top, left in itertools.product(range(0, size[1], step), range(0, size[0], step)):
            x = max(0, min(left - OVERLAP, (size[0] - TILE) // 32 * 32))
            y = max(0, min(top - OVERLAP, (size[1] - TILE) // 32 * 32))
            tile = image.crop((x, y, min(size[0], max(x + TILE, left + step)), min(size[1], max(y + TILE, top + step))))
            predicted = self.model.run(np.asarray(tile)[None])["labels"][0]
            labels[top : top + step, left : left + step] = predicted[
                top - y : top - y + step, left - x : left - x + step
            ]
        return labels

    def describe(self, prediction: Prediction) -> dict[str, Any]:
        labels = prediction["labels"]
        counts = np.array(Image.fromarray(labels).histogram())
        shares = {
            self.model.classes[index]: float(counts[index] / labels.size)
            for index in np.argsort(-counts)
            if counts[index]
        }
        return {"width": labels.shape[1], "height": labels.shape[0], "shares": shares}

    def summary(self, description: dict[str, Any]) -> str:
        return ", ".join(f"{name} {share:.1%}" for name, share in list(description["shares"].items())[:6])

    def table_rows(self, description: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"label": name, "share": share} for name, share in description["shares"].items()]

    def save(self, prediction: Prediction, photo: images.Photo, stem: Path) -> None:
        drawing.palette_image(prediction["labels"], self.colours).save(f"{stem}.png", compress_level=3)
        self.overlay(prediction, photo).save(f"{stem}.overlay.jpg", quality=90)

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        return drawing.overlay_labels(photo.whole(), prediction["labels"], self.colours)

    def attachments(self, prediction: Prediction) -> dict[str, Any]:
        png = images.to_bytes(drawing.palette_image(prediction["labels"], self.colours), "PNG")
        return {"classes": self.model.classes, "labels_png": base64.b64encode(png).decode()}

    def evaluate_image(self, prediction: Prediction, photo: images.Photo, example: Example, labels: Labels) -> Row:
        pairs = np.zeros(256 * 256, np.int64)
        true = _truth(example, photo, labels)
        predicted = prediction["labels"]
        for top in range(0, len(true), 512):  # counting widens each pixel to eight bytes
            codes = true[top : top + 512].astype(np.uint16) << 8 | predicted[top : top + 512]
            pairs += np.bincount(codes.ravel(), minlength=len(pairs))
        seen = np.flatnonzero(pairs[: len(labels.classes) << 8]).tolist()
        cells = [[labels.classes[code >> 8], self.model.classes[code & 255], int(pairs[code])] for code in seen]
        row = {"confusion": cells}
        return row | {"quality": _mean_iou(*_overlaps(_confusion([row], labels))) if cells else 1.0}

    def scores(self, rows: list[Row], labels: Labels) -> Scores:
        counts = _confusion(rows, labels)
        overlap, union = _overlaps(counts)
        by_class = {
            name: {
                "iou": float(overlap[index] / union[index]),
                "share of pixels": float(counts[index].sum() / counts.sum()),
            }
            for index, name in enumerate(labels.classes)
            if union[index]
        }
        return Scores(
            {"mean_iou": _mean_iou(overlap, union), "pixel_accuracy": float(overlap.sum() / max(counts.sum(), 1))},
            by_class,
        )

    def resampler(self, rows: list[Row], labels: Labels) -> Callable[[np.ndarray], float]:
        overlaps, unions = np.array([_overlaps(_confusion([row], labels)) for row in rows], float).transpose(1, 0, 2)
        return lambda counts: _mean_iou(counts @ overlaps, counts @ unions)

    def classes_in(self, row: Row) -> set[str]:
        return {true for true, _, _ in row["confusion"]}

    def baseline_score(self, rows: list[Row], labels: Labels) -> float:
        pixels = _confusion(rows, labels).sum(1)
        return float(pixels.max() / max(pixels.sum(), 1) / max(np.count_nonzero(pixels), 1))

    def sections(self, rows: list[Row], examples: list[Example], labels: Labels) -> list[Section]:
        from striate.components.report import charts

        pictures = []
        for row, example in sorted(zip(rows, examples, strict=True), key=lambda pair: pair[0]["quality"])[:SHOWN]:
            photo = self.read(example.path)
            small = photo.image.resize(images.within(photo.size, 360))
            maps = [
                drawing.palette_image(x, self.colours)
                for x in (_truth(example, photo, labels), self.predict(photo)["labels"])
            ]
            sheet = drawing.side_by_side([small, *(image.resize(small.size).convert("RGB") for image in maps)])
            pictures.append((image_uri(sheet, 1088), f"{Path(example.path).name}: mean IoU {row['quality']:.2f}"))
        swatches = [
            (image_uri(Image.new("RGB", (80, 12), tuple(colour))), name)
            for name, colour in zip(labels.classes, self.colours, strict=True)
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


def _truth(example: Example, photo: images.Photo, labels: Labels) -> np.ndarray:
    mask = images.contents(example.files["mask"]) if "mask" in example.files else None
    return targets.class_map(example, mask, photo.size, photo.orientation, labels)


def _confusion(rows: list[Row], labels: Labels) -> np.ndarray:
    """Pixels [C, C + 1] by true and predicted class. The last column is for classes that only the model knows."""
    index = {name: place for place, name in enumerate(labels.classes)}
    counts = np.zeros((len(index), len(index) + 1), np.int64)
    for true, predicted, pixels in (cell for row in rows for cell in row["confusion"] if cell[0] in index):
        counts[index[true], index.get(predicted, -1)] += pixels
    return counts


def _overlaps(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    overlap = np.diag(counts)
    return overlap, counts.sum(1) + counts.sum(0)[:-1] - overlap


def _mean_iou(overlap: np.ndarray, union: np.ndarray) -> float:
    """Over the classes that are there or were predicted."""
    return float(np.mean(overlap[union > 0] / union[union > 0])) if union.any() else 0.0


SCORER = SemanticScorer
