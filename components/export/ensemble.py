"""What is served: one model, or the mean of several models and of several views (test-time augmentation)."""

from collections.abc import Sequence
from typing import cast

import keras
import numpy as np
import tensorflow as tf

from striate.components.data.flip_pairs import flipped_classes
from striate.components.tasks.learner import AveragingLearner, Learner, Tensors

CROP_PARTS = 16  # a crop keeps 14/16 of each side


class Ensemble:
    """Averages probabilities. Embeddings are averaged over views, and concatenated over models."""

    def __init__(self, members: Sequence[Learner], flip: bool = False, crops: bool = False) -> None:
        """The members have the same classes, in any order; the first's order is served."""
        self.members = members
        self.flip = flip
        self.crops = crops
        self.setup = members[0].setup

    @property
    def weights(self) -> list[keras.Variable]:
        return [weight for member in self.members for weight in member.model.weights]

    def serve(self, *views: tf.Tensor) -> Tensors:
        if len(self.members) == 1 and not (self.flip or self.crops):
            return self.members[0].serve(*views)
        (image,) = views
        members = cast(Sequence[AveragingLearner], self.members)  # the config allows averaging for no others
        by_member = [self._mean_over_views(member, image) for member in members]
        outputs = {"probabilities": _mean(members[0], [own["probabilities"] for own in by_member])}
        if "embedding" in by_member[0]:
            outputs["embedding"] = tf.concat([own["embedding"] for own in by_member], 1)
        return members[0].postprocess(outputs, image)

    def _mean_over_views(self, member: AveragingLearner, image: tf.Tensor) -> Tensors:
        classes = member.setup.classes
        order = np.array([classes.index(name) for name in self.setup.classes], np.int32)
        by_view = []
        for view in _crops(image) if self.crops else [image]:
            by_view.append(_reorder_classes(member.soft_outputs(view), order))
            if self.flip:
                flipped_order = np.array(flipped_classes(classes), np.int32)[order]
                by_view.append(member.unflip(_reorder_classes(member.soft_outputs(view[:, :, ::-1]), flipped_order)))
        return {name: _mean(member, [outputs[name] for outputs in by_view]) for name in by_view[0]}


def _crops(image: tf.Tensor) -> list[tf.Tensor]:
    """The whole image, its centre and its four corners."""
    size = tf.shape(image)[1:3]
    step = size // CROP_PARTS
    corners = [step * np.array(corner, np.int32) for corner in ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2))]
    ends = [corner + size - 2 * step for corner in corners]
    return [image, *(image[:, a[0] : b[0], a[1] : b[1]] for a, b in zip(corners, ends, strict=True))]


def _reorder_classes(outputs: Tensors, order: np.ndarray) -> Tensors:
    if np.array_equal(order, np.arange(len(order))):
        return outputs
    return outputs | {"probabilities": tf.gather(outputs["probabilities"], order, axis=-1)}


def _mean(learner: AveragingLearner, values: list[tf.Tensor]) -> tf.Tensor:
    first, *others = values
    return sum((learner.align(other, first) for other in others), first) * (1 / len(values))
