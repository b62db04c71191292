"""A classifier's results: the most likely classes, by name."""

import numpy as np

from striate.components.data import images
from striate.components.tasks.predictor import Description, Prediction, Predictor

TOP = 5


class ClassificationPredictor(Predictor):
    columns = ("label", "score")
    draws_on_photo = False

    def network_size(self, size: images.Size) -> images.Size:
        return self.model.image_size, self.model.image_size

    def describe(self, prediction: Prediction) -> Description:
        probabilities = prediction["probabilities"]
        top = {
            self.model.labels.classes[index]: float(probabilities[index])
            for index in np.argsort(-probabilities, kind="stable")[:TOP]
        }
        return {"label": next(iter(top)), "score": next(iter(top.values())), "top": top}

    def summary(self, description: Description) -> str:
        return f"{description['label']} ({description['score']:.1%})"


PREDICTOR = ClassificationPredictor
