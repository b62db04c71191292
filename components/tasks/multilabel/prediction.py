"""A multi-label classifier's results: the labels whose probability reaches their threshold."""

import json
from typing import Any

import numpy as np

from striate.components.data import images
from striate.components.inference.model_file import ModelFile
from striate.components.tasks.predictor import Description, Prediction, Predictor

USUAL_THRESHOLD = 0.5


class MultilabelPredictor(Predictor):
    columns = ("label", "score")
    draws_on_photo = False

    def __init__(self, model: ModelFile) -> None:
        super().__init__(model)
        # By class. The file gets them when it is registered.
        self.thresholds: dict[str, float] = dict.fromkeys(model.labels.classes, USUAL_THRESHOLD)
        self.thresholds |= json.loads(model.metadata.get("thresholds", "{}"))

    def network_size(self, size: images.Size) -> images.Size:
        return self.model.image_size, self.model.image_size

    def describe(self, prediction: Prediction) -> Description:
        values = prediction["probabilities"]
        classes = self.model.labels.classes
        probabilities = {classes[index]: float(values[index]) for index in np.argsort(-values, kind="stable")}
        labels = [name for name, probability in probabilities.items() if probability >= self.thresholds[name]]
        return {"labels": labels, "probabilities": probabilities}

    def summary(self, description: Description) -> str:
        return ", ".join(f"{row['label']} ({row['score']:.1%})" for row in self.table_rows(description)) or "no label"

    def table_rows(self, description: Description) -> list[dict[str, Any]]:
        return [{"label": name, "score": description["probabilities"][name]} for name in description["labels"]]


PREDICTOR = MultilabelPredictor
