import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from striate.components.tasks.class_balance import class_weights
from striate.components.tasks.learner import Noise
from striate.components.train import inputs


def test_weights_are_a_hand_computed_power_of_the_shares():
    # 0.8 ** -0.5 and 0.2 ** -0.5 are as 1 to 2, and 0.8 * 1 + 0.2 * 2 is 1.2.
    np.testing.assert_allclose(class_weights([0.8, 0.2, 0], 0.5), [1 / 1.2, 2 / 1.2, 0], rtol=1e-6)


@given(st.integers(1, 1000), st.floats(0, 1))
def test_even_classes_are_left_alone(count, power):
    np.testing.assert_allclose(class_weights([1 / count] * count, power), 1, rtol=1e-4)


def first_losses(learner, entries):
    size = len(entries)
    batch = next(iter(inputs.Inputs(learner).train_dataset(inputs.Order(entries, 0), 0, size, range(size)).batch(size)))
    return batch, learner.losses(batch, Noise(tf.constant([0, 0], tf.int64), batch["slot"], size))["class"].numpy()


def test_a_classifiers_rare_class_weighs_more_by_default(learner_for, photos, tmp_path):
    for split, seed in (("train", 0), ("val", 1), ("test", 2)):
        photos(tmp_path / split, 16, ["blue"], seed)
        photos(tmp_path / split, 1, ["red"], seed)
    batch, balanced = first_losses(*learner_for("classify", tmp_path))
    ratios = balanced / first_losses(*learner_for("classify", tmp_path, "train.class_balance=0"))[1]
    is_rare = batch["label"].numpy() == 1
    assert ratios[is_rare].mean() / ratios[~is_rare].mean() == pytest.approx(4, rel=1e-4)


def test_a_detectors_rare_class_weighs_more_by_default(learner_for, scenes):
    learner, entries = learner_for("instances", scenes)
    only_first = [entry for entry in entries if set(entry.summary["classes"]) == {0}][:2]
    losses = []
    for shares in ([0.9, 0.05, 0.05], [1 / 3] * 3, [0.05, 0.9, 0.05]):
        learner.stats = learner.stats.model_copy(update={"shares": shares})
        losses.append(first_losses(learner, only_first)[1].sum())
    assert losses[0] < losses[1] < losses[2]
