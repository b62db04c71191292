"""The gate's error rates, on simulated test sets whose true quality is known."""

import gate_simulation as simulated
import numpy as np
import pytest
from scipy import stats

from striate.components.gate import quality
from striate.configs.schema import Gate


def test_three_points_better_nearly_always_passes_and_three_worse_hardly_ever():
    assert simulated.share(simulated.passes, 100, change=0.03) >= 0.9
    assert simulated.share(simulated.passes, 100, change=-0.03) <= 0.05


@pytest.mark.parametrize("uneven", [False, True])
def test_fifty_classes_rarely_stop_an_equal_model(uneven):
    assert simulated.share(simulated.collapses, 200, classes=50, uneven=uneven) <= 0.05


@pytest.mark.parametrize("images", [1, 5, 30, 100, 150, 175, 500])
def test_a_model_that_loses_nothing_passes_when_the_exact_binomial_bound_allows(images):
    most_lost = stats.binomtest(0, images, alternative="less").proportion_ci(Gate().confidence).high
    right = np.ones(images, bool)
    check = quality.no_worse(Gate(), simulated.compared(np.arange(images) % 2, right, right))
    assert check.passed == (most_lost <= Gate().tolerance)
    assert check.passed or check.kind == "too_little_evidence"


def test_a_class_that_is_lost_among_fifty_is_named():
    random, truths = np.random.default_rng(0), np.arange(500) % 50
    model, champion = random.random((2, 500)) < 0.95
    check = quality.no_collapse(simulated.compared(truths, model & (truths != 7), champion), 1)
    assert not check.passed and "collapses for 7 (" in check.text and check.text.count("(") == 1
