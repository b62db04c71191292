"""Several models, or several views of an image, served as one: ensembles and test-time augmentation."""

import keras
import numpy as np
import tensorflow as tf

from striate.components.data.flip_pairs import flipped_classes
from striate.components.tasks.learner import Learner, Tensors
from striate.configs.schema import Export

CROP_MARGIN = 16  # a crop leaves out two such parts of each side's length


class Ensemble:
    """Averages probabilities. Embeddings are averaged over views, and joined end to end over models."""

    def __init__(self, members: list[Learner], settings: Export) -> None:
        """The members have the same classes, in any order; the first's order is served."""
        self.members = members
        self.settings = settings
        self.setup = members[0].setup
        self.inputs = members[0].inputs
        self.check_parity = members[0].check_parity

    @property
    def weights(self) -> list[keras.Variable]:
        return [weight for member in self.members for weight in member.weights]

    def serve(self, image: tf.Tensor) -> Tensors:
        outputs = [self._over_views(member, image) for member in self.members]
        probabilities = {"probabilities": _mean([own["probabilities"] for own in outputs])}
        if "embedding" in outputs[0]:
            probabilities["embedding"] = tf.concat([own["embedding"] for own in outputs], 1)
        return self.members[0].postprocess(probabilities, image)

    def _over_views(self, member: Learner, image: tf.Tensor) -> Tensors:
        classes = member.setup.classes
        outputs = []
        order = np.array([classes.index(name) for name in self.setup.classes], np.int32)
        for view in _crops(image) if self.settings.crops else [image]:
            outputs.append(_reordered(member.probabilities(view), order))
            if self.settings.flip:
                probabilities = _reordered(
                    member.probabilities(view[:, :, ::-1]), np.array(flipped_classes(classes), np.int32)[order]
                )
                outputs.append({name: x[:, :, ::-1] if x.shape.rank == 4 else x for name, x in probabilities.items()})
        return {name: _mean([probabilities[name] for probabilities in outputs]) for name in outputs[0]}


def _crops(image: tf.Tensor) -> list[tf.Tensor]:
    size = tf.shape(image)[1:3]
    step = size // CROP_MARGIN
    corners = [step * np.array(corner, np.int32) for corner in ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2))]
    ends = [corner + size - 2 * step for corner in corners]
    return [image, *(image[:, a[0] : b[0], a[1] : b[1]] for a, b in zip(corners, ends, strict=True))]


def _reordered(probabilities: Tensors, order: np.ndarray) -> Tensors:
    if np.array_equal(order, np.arange(len(order))):
        return probabilities
    return probabilities | {"probabilities": tf.gather(probabilities["probabilities"], order, axis=-1)}


def _mean(values: list[tf.Tensor]) -> tf.Tensor:
    """Maps from models that shrink images differently are brought to the first's size."""
    first, *others = values
    others = [tf.image.resize(x, tf.shape(first)[1:3]) if x.shape.rank == 4 else x for x in others]
    return sum(others, first) * (1 / len(values))
