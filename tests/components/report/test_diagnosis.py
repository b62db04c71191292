import numpy as np
import pytest

from striate.components.report.diagnosis import HEALTHY, diagnosis

DONE = np.linspace(0, 1, 80)


@pytest.mark.parametrize(
    ("losses", "scores", "val_losses", "verdict"),
    [
        (0.2 + 2 * np.exp(-6 * DONE), [0.5, 0.85, 0.9, 0.915, 0.92], [2, 0.6, 0.35, 0.3, 0.28], HEALTHY),
        (2 * np.exp(-6 * DONE), [0.5, 0.8, 0.8, 0.8, 0.8], [2, 0.6, 0.7, 0.9, 1.0], "Overfitting"),
        (2 * np.exp(-4 * DONE), [0.1, 0.6, 0.55, 0.5, 0.48], None, "Overfitting"),
        (2.3 - 0.2 * DONE, [0.5, 0.51, 0.52, 0.52, 0.52], None, "Underfitting"),
        (2.3 - 1.3 * DONE, [0.1, 0.2, 0.3, 0.4, 0.5], None, "Underfitting"),
        (1 + 6 * np.sin(np.pi * DONE), [0.5, 0.1, 0.2, 0.4, 0.5], None, "The rate is too high"),
        (0.08 + 0.07 * np.sin(9 * DONE), [0.88] * 5, [0.25] * 5, HEALTHY),
        (0.02 + 0 * DONE, [0.99] * 5, [0.03] * 5, HEALTHY),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_curves_are_put_in_plain_words(losses, scores, val_losses, verdict, seed):
    noisy = losses * np.random.default_rng(seed).uniform(0.85, 1.15, len(losses))
    history = [{"step": step, "loss": loss} for step, loss in enumerate(noisy, 1)]
    history += [{"step": 20 * index, "val_score": score} for index, score in enumerate(scores)]
    history += [{"step": 20 * index, "val_loss": loss} for index, loss in enumerate(val_losses or [])]
    assert diagnosis(history)[0].startswith(verdict)
