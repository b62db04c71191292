import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from striate.components.tasks.custom_loss import custom_loss
from striate.configs.errors import InputError
from striate.pipeline import run

LOSSES = """
import keras
import tensorflow as tf

def squared(targets, logits):
    return tf.reduce_sum((targets - logits) ** 2, -1)

def mean(targets, logits):
    return tf.reduce_mean(squared(targets, logits))

def unreduced(targets, logits):
    return targets - logits

def contrary(targets, logits):
    return tf.nn.softmax_cross_entropy_with_logits(tf.roll(targets, 1, -1), logits)

absolute = keras.losses.MeanAbsoluteError()
"""


@pytest.fixture(autouse=True)
def own_losses(tmp_path, monkeypatch):
    (tmp_path / "own_losses.py").write_text(LOSSES)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_losses", None)


def history_in(workspace):
    (manifest,) = Path(workspace).glob("artifacts/train/*/manifest.json")
    return json.loads(manifest.read_text())["facts"]["history"]


@pytest.mark.parametrize(("name", "expected"), [("squared", [1, 5]), ("mean", [3, 3]), ("absolute", [0.5, 1.5])])
def test_functions_and_keras_losses_give_hand_computed_values(name, expected):
    values = custom_loss(f"own_losses:{name}", tf.constant([[1.0, 0], [0, 1]]), tf.constant([[0.0, 0], [2, 0]]))
    np.testing.assert_allclose(values, expected)


def test_unlabelled_pixels_add_nothing():
    targets = tf.constant([[[[1.0, 0], [0, 0]]]])
    np.testing.assert_allclose(custom_loss("own_losses:squared", targets, tf.constant([[[[3.0, 0], [9, 9]]]])), [2])


@pytest.mark.parametrize(("name", "message"), [("unreduced", "returns the shape"), ("absent", "AttributeError")])
def test_a_loss_that_cannot_be_used_is_named(name, message):
    with pytest.raises(InputError, match=f"train.loss=own_losses:{name}.*{message}"):
        custom_loss(f"own_losses:{name}", tf.zeros((2, 3)), tf.zeros((2, 3)))


def test_a_classifier_learns_what_its_loss_asks_and_an_edit_retrains_it(project):
    settings = ["train.loss=own_losses:contrary", "train.validations=1"]
    project(*settings, until="train")
    assert history_in("striate-runs")[-1]["val_accuracy"] == 0
    Path("own_losses.py").write_text(LOSSES.replace("tf.roll(targets, 1, -1)", "targets"))
    result = project(*settings, until="evaluate")
    assert (result.steps[3].reason, result.metrics["accuracy"]) == ("own_losses.py changed", 1)


def test_a_segmenter_is_trained_by_that_loss_alone(scenes, tmp_path):
    (tmp_path / "own_losses.py").write_text("def flat(targets, logits):\n    return 0 * logits[..., 0] + 7")
    small = ["model.backbone=lenet5", "model.weights=none", "data.image_size=64", "train.steps=2"]
    places = [f"data.path={scenes}", f"workspace={tmp_path / 'runs'}"]
    run("segment", *places, *small, "train.loss=own_losses:flat", "train.validations=1", until="train")
    losses = [point["loss"] for point in history_in(tmp_path / "runs") if "loss" in point]
    assert losses and all(3 < loss <= 7 for loss in losses)  # padding is unlabelled
