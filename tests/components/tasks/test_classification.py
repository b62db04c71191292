from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics

from striate.components.data.dataset import Example
from striate.components.data.labels import Labels
from striate.components.tasks.classification.evaluation import ClassificationEvaluator
from striate.components.tasks.classification.prediction import ClassificationPredictor


def scores_of(probabilities, truths, classes):
    evaluator = ClassificationEvaluator(ClassificationPredictor(SimpleNamespace(labels=Labels(classes))))
    pairs = zip(probabilities, truths, strict=True)
    rows = [
        evaluator.evaluate_image({"probabilities": row}, None, Example({}, classes[truth]), None)
        for row, truth in pairs
    ]
    return evaluator.scores(rows, Labels(classes))


def test_metrics_equal_scikit_learns():
    random, classes = np.random.default_rng(0), list("abcdefgh")
    probabilities, truths = random.dirichlet(np.ones(8), 300), random.integers(8, size=300)
    scores, guesses = scores_of(probabilities, truths, classes), probabilities.argmax(1)
    assert scores.metrics["accuracy"] == pytest.approx(metrics.accuracy_score(truths, guesses))
    assert scores.metrics["top5_accuracy"] == pytest.approx(metrics.top_k_accuracy_score(truths, probabilities, k=5))
    assert scores.metrics["macro_f1"] == pytest.approx(metrics.f1_score(truths, guesses, average="macro"))
    by_class = [list(scores.by_class[name].values()) for name in classes]
    np.testing.assert_allclose(by_class, np.transpose(metrics.precision_recall_fscore_support(truths, guesses)))


def test_calibration_error_matches_a_hand_computed_case():
    # Two answers at 0.9, one of them right; two at 0.7, both right.
    scores = scores_of(np.array([[0.9, 0.1], [0.9, 0.1], [0.7, 0.3], [0.3, 0.7]]), [0, 1, 0, 1], ["a", "b"])
    assert scores.metrics["calibration_error"] == pytest.approx((0.4 + 0.3) / 2)
