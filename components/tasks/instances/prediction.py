"""A detector's results: objects with boxes and masks, in the photo's own pixels."""

from typing import Any

import numpy as np
from PIL import Image

from striate.components.data import images
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.instances import InstancesLabels
from striate.components.tasks.instances.overlay import draw_objects
from striate.components.tasks.instances.paste_masks import paste_mask
from striate.components.tasks.predictor import Description, Prediction, Predictor


class InstancesPredictor(Predictor):
    columns = ("label", "score", "x1", "y1", "x2", "y2")

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        self.labels = model.labels_as(InstancesLabels)
        self.threshold = float(model.metadata.get("score_threshold", 0.5))

    def network_size(self, size: images.Size) -> images.Size:
        return images.within(size, self.model.image_size)

    def predict(self, photo: images.Photo) -> Prediction:
        detections = super().predict(photo)
        detections = {name: values[: detections["count"]] for name, values in detections.items() if name != "count"}
        boxes = detections["boxes"] * np.tile(np.divide(photo.size, photo.image.size), 2)
        return detections | {"boxes": boxes, "size": np.array(photo.size)}

    def describe(self, prediction: Prediction) -> Description:
        size = tuple(prediction["size"].tolist())
        objects = []
        for slot, (box, score, label) in enumerate(
            zip(*(prediction[name] for name in ("boxes", "scores", "classes")), strict=True)
        ):
            encoded_mask = paste_mask(prediction["masks"][slot], box, size) if "masks" in prediction else None
            box = [round(value, 2) for value in box.tolist()]
            objects.append(
                {"label": self.labels.classes[label], "score": float(score), "box": box, "segmentation": encoded_mask}
            )
        return {"width": size[0], "height": size[1], "threshold": self.threshold, "objects": objects}

    def summary(self, description: Description) -> str:
        return ", ".join(f"{row['label']} ({row['score']:.0%})" for row in self.table_rows(description)) or "nothing"

    def table_rows(self, description: Description) -> list[dict[str, Any]]:
        confident = [obj for obj in description["objects"] if obj["score"] >= self.threshold]
        return [obj | dict(zip(self.columns[2:], obj["box"], strict=True)) for obj in confident]

    def coco_results(self, description: Description) -> list[dict[str, Any]]:
        ids = dict(zip(self.labels.classes, self.labels.category_ids, strict=True))
        return [
            {"category_id": ids[obj["label"]], "bbox": xywh(obj["box"]), "score": obj["score"]}
            | ({"segmentation": obj["segmentation"]} if obj["segmentation"] else {})
            for obj in description["objects"]
        ]

    def overlay(self, prediction: Prediction, photo: images.Photo) -> Image.Image:
        # Detections are sorted by score, so only the masks that are drawn need pasting.
        confident = int(np.sum(prediction["scores"] >= self.threshold))
        drawn = {name: values if name == "size" else values[:confident] for name, values in prediction.items()}
        return self.draw(photo.whole(), self.describe(drawn)["objects"], 2048)

    def draw(self, image: Image.Image, objects: list[dict[str, Any]], side: int) -> Image.Image:
        """Draws ground-truth objects, or the detections that reach the threshold."""
        confident = [obj for obj in objects if obj.get("score", 1) >= self.threshold]
        return draw_objects(image, confident, self.labels.classes, side)


def xywh(box: list[float]) -> list[float]:
    """From x1, y1, x2, y2."""
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


PREDICTOR = InstancesPredictor
