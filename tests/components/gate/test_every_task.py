"""The gate's promises hold in IoU, AP, disparity and anomaly scores as they do in recall."""

from types import SimpleNamespace

import numpy as np
import pytest

from striate.components import tasks
from striate.components.data.labels import Labels
from striate.components.gate import contract, quality
from striate.components.tasks.anomaly import NORMAL
from striate.configs.schema import Gate

CLASSES = [NORMAL, "b", "c", "rare"]
IMAGES, RARE_IMAGES = 300, 6


def semantic_row(truth, answer, random):
    wrong = int(random.integers(150))
    return {"confusion": [[truth, answer, 1000 - wrong], [truth, NORMAL, wrong]]}


def instances_row(truth, answer, random):
    box = [10.0, 10.0, 110.0, 110.0]
    wanted = {"label": truth, "box": box, "segmentation": None, "crowd": False, "area": 10_000.0}
    found = {"label": answer, "box": (box + random.normal(0, 2, 4)).tolist(), "segmentation": None}
    return {"size": [200, 200], "truth": [wanted], "found": [found | {"score": random.uniform(0.5, 1)}]}


def autoencoder_row(truth, answer, random):
    score = random.normal(0 if answer == NORMAL else 5)
    return {"truth": truth, "anomaly_score": score, "is_anomaly": score > 2, "moments": [0.5, 0.5, 0.5, 0.3]}


def stereo_row(truth, answer, random):
    bad = int(random.integers(100)) if truth == answer else 950
    return {"known": 1000, "end_point_error": bad, "bad_1": bad, "bad_2": bad, "bad_3": bad, "bad_4": bad}


def multilabel_row(truth, answer, random):
    probabilities = {name: random.uniform(0.4, 1) if name == answer else random.uniform(0, 0.42) for name in CLASSES}
    return {"truth": [truth], "labels": [answer], "probabilities": probabilities}


ROWS = {"semantic": semantic_row, "instances": instances_row, "autoencoder": autoencoder_row, "stereo": stereo_row}
ROWS |= {"anomaly": autoencoder_row, "multilabel": multilabel_row}


def evaluator_for(task):
    details = {"has_masks": False, "has_anomalies": True, "colours": None}
    labels = tasks.labels_type(task).of(CLASSES, details)
    model = SimpleNamespace(labels=labels, labels_as=lambda _: labels, metadata={})
    return tasks.evaluator_type(task)(tasks.predictor_type(task)(model))


def results(task, seed, answers=None, labels=None):
    """A model that takes each class for its entry in `answers`, on images that are filed under `labels`."""
    random, rows = np.random.default_rng(seed), []
    for number in range(IMAGES):
        thing = "rare" if number < RARE_IMAGES else CLASSES[number % 3]
        truth, answer = (labels or {}).get(thing, thing), (answers or {}).get(thing, thing)
        rows.append(ROWS[task](truth, answer, random) | {"pixel_hash": str(number), "quality": float(truth == answer)})
    return rows


@pytest.mark.parametrize("task", ["semantic", "instances", "autoencoder", "anomaly", "multilabel"])
def test_a_rare_class_that_is_lost_stops_the_model_and_noise_does_not(task):
    def check(rows):
        return quality.no_collapse(quality.Comparison(evaluator_for(task), Labels(CLASSES), rows, results(task, 0)), 1)

    assert all(check(results(task, seed)).passed for seed in range(1, 6))
    lost = check(results(task, 1, answers={"rare": NORMAL}))
    assert not lost.passed and "collapses for rare (" in lost.text


@pytest.mark.parametrize("task", ROWS)
def test_swapped_labels_show_in_the_champions_own_score(task):
    def check(rows):
        same_images = {str(number): str(number) for number in range(IMAGES)}
        return contract.keeps_meaning(evaluator_for(task), results(task, 0), rows, Labels(CLASSES), same_images)

    assert check(results(task, 0)).passed
    swapped = check(results(task, 0, labels={NORMAL: "b", "b": NORMAL}))
    assert (swapped.passed, swapped.kind) == (False, "changed_labels")


@pytest.mark.parametrize("task", ROWS)
def test_a_few_images_on_which_the_models_agree_are_too_little_evidence(task):
    rows = results(task, 0)[RARE_IMAGES : RARE_IMAGES + 4]
    check = quality.no_worse(Gate(), quality.Comparison(evaluator_for(task), Labels(CLASSES), rows, rows))
    assert (check.passed, check.kind) == (False, "too_little_evidence")
