"""How far a quantised model's answers are from the float model's.

A small validation split cannot see the loss of one point in a metric. Agreement needs no labels and varies far less
from image to image, so it can.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from striate.components.core import parallel
from striate.components.data.dataset import Example
from striate.components.data.images import Photo
from striate.components.data.labels import Labels
from striate.components.evaluate import measure
from striate.components.tasks.evaluator import Evaluator, Row

LOSS_PER_DISAGREEMENT = 0.5  # of the main metric; some changed answers turn from wrong to right
CROP_PARTS = 10  # a training image loses one part in this many of its width and of its height


@dataclass(frozen=True)
class Comparison:
    metric: str
    images: int
    disagreement: float  # the share of answers that change
    change: float  # of the main metric, on the validation images
    gains: np.ndarray  # its bootstrap, with better as positive

    @property
    def expected_loss(self) -> float:
        return LOSS_PER_DISAGREEMENT * self.disagreement

    def best_change(self, confidence: float) -> float:
        """The validation images show with this confidence that the gain is no higher."""
        return float(np.quantile(self.gains, confidence))

    def sentence(self) -> str:
        return (
            f"On {self.images} images it changes {self.disagreement:.1%} of the float model's answers, "
            f"and on those for validation it changes {self.metric} by {self.change:+.3f}."
        )


def compare(
    exact: Evaluator[Any], quantised: Evaluator[Any], validation: list[Example], training: list[Example], labels: Labels
) -> Comparison:
    def on_validation(example: Example) -> tuple[float, Row, Row]:
        photo = exact.predictor.read(*example.paths(exact.predictor.model.views))
        predictions = [one.predictor.predict(photo) for one in (exact, quantised)]
        before, after = (exact.evaluate_image(prediction, photo, example, labels) for prediction in predictions)
        return exact.disagreement(*predictions), before, after

    def on_training(example: Example) -> float:
        photo = _cropped(exact.predictor.read(*example.paths(exact.predictor.model.views)))
        return exact.disagreement(exact.predictor.predict(photo), quantised.predictor.predict(photo))

    held_out, before, after = map(list, zip(*parallel.parallel_map(on_validation, validation), strict=True))
    overall = [*held_out, *parallel.parallel_map(on_training, training)]
    # A model is surer of images that it has learnt from, so those must not dilute what the others show.
    disagreement = float(max(np.mean(held_out), np.mean(overall)))
    change, changes = measure.paired_change(exact, after, before, labels)
    return Comparison(exact.main_metric, len(overall), disagreement, change, exact.direction * changes)


def _cropped(photo: Photo) -> Photo:
    """A view that the model has not been fitted to."""
    width, height = photo.image.size
    box = (width // CROP_PARTS, height // CROP_PARTS, width, height)
    image, *others = (view.crop(box) for view in (photo.image, *photo.others))
    return replace(photo, image=image, others=tuple(others), size=image.size)
