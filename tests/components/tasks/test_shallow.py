import numpy as np
import pytest
import tensorflow as tf
from sklearn.neighbors import KNeighborsClassifier

from striate.components.tasks.classification import shallow
from striate.models.shallow_heads import ShallowHead


def spirals(seed, count=100):
    """Three interleaved arms, each of four radians, with noise in the angle."""
    labels, radius = np.arange(3).repeat(count), np.tile(np.linspace(0.05, 1, count), 3)
    angle = 4 * (labels + radius) + np.random.default_rng(seed).normal(0, 0.2, len(labels))
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1).astype(np.float32), labels


def logits(kind, points, labels, queries, classes=3, spare=0):
    head = ShallowHead(kind, points.shape[1], classes, len(labels) + spare)
    head.fill(shallow.fit(kind, points, labels, classes, len(labels) + spare, 0))
    return head(tf.constant(queries)).numpy()


@pytest.mark.parametrize(("kind", "low", "high"), [("softmax", 0.4, 0.6), ("hinge", 0.4, 0.6), ("mlp", 0.98, 1)])
def test_spirals_need_a_hidden_layer(kind, low, high):
    queries, truth = spirals(1, 1000)
    assert low <= np.mean(logits(kind, *spirals(0), queries).argmax(1) == truth) <= high


def test_neighbours_vote_as_scikit_learns_do_even_with_empty_slots():
    random = np.random.default_rng(0)
    points, queries, labels = *random.normal(5, 1, (2, 60, 7)).astype(np.float32), random.integers(3, size=60)
    expected = KNeighborsClassifier(5).fit(points, labels).predict_proba(queries)
    np.testing.assert_allclose(tf.nn.softmax(logits("knn", points, labels, queries, spare=9)), expected, atol=0.01)


def test_templates_score_by_the_correlation_with_class_means():
    points, labels = np.random.default_rng(0).normal(size=(30, 12)).astype(np.float32), np.arange(30) % 3
    expected = [np.corrcoef(points[0], points[labels == label].mean(0))[0, 1] for label in range(3)]
    found = logits("template", points, labels, 3 * points[:1] + 7)  # brightness and contrast do not matter
    np.testing.assert_allclose(found[0] / shallow.TEMPLATE_SHARPNESS, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["softmax", "hinge", "mlp", "knn", "template"])
def test_a_class_without_training_images_is_never_the_answer(kind):
    labels = np.array([0, 2] * 10)
    points = (np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.1, (20, 4))).astype(np.float32)
    np.testing.assert_array_equal(logits(kind, points, labels, points).argmax(1), labels)
