"""Diagnoses overfitting, underfitting and too high a learning rate from a run's curves."""

import numpy as np

from striate.components.core.observer import History

MIN_POINTS = 8
SMALL_LOSS = 0.2  # after head warm-up, batch losses fluctuate this much around a mean near zero
HEALTHY = "The curves show no sign of overfitting, underfitting or too high a rate."


def curve(history: History, name: str) -> tuple[list[float], list[float]]:
    points = [point for point in history if name in point]
    return [point["step"] for point in points], [point[name] for point in points]


def diagnosis(history: History) -> list[str]:
    steps, losses = map(np.array, curve(history, "loss"))
    val_steps, scores = map(np.array, curve(history, "val_score"))
    if len(losses) < MIN_POINTS or len(scores) < 2:
        return ["The run is too short for its curves to say much."]
    # Medians of eighths, since single batches are noisy.
    median_losses, median_steps = (np.array([*map(np.median, np.array_split(x, MIN_POINTS))]) for x in (losses, steps))
    start = losses[:2].mean()
    end = median_losses[-1]
    best = int(scores.argmax())
    val_losses = curve(history, "val_loss")[1]
    rise = np.max(median_losses - 1.5 * np.minimum.accumulate(np.minimum(median_losses, start)))
    if rise > SMALL_LOSS * max(start, 1):
        return [
            f"The rate is too high: the training loss climbed to {median_losses.max():.3g} instead of falling. "
            "Divide train.learning_rate by 3 or more, or lower train.backbone_rate."
        ]
    has_lost_ground = scores[best] - scores[-1] > max(0.01, 0.1 * (1 - scores[best]))
    has_gap = bool(val_losses) and val_losses[-1] > max(3 * end, end + 0.3)
    if has_gap or (has_lost_ground and end < 0.8 * np.interp(val_steps[best], median_steps, median_losses)):
        sign = (
            f"the loss is {end:.3g} on training images but {val_losses[-1]:.3g} on validation images"
            if has_gap
            else f"the validation score fell from {scores[best]:.3f} to {scores[-1]:.3f} while the training loss fell"
        )
        return [
            f"Overfitting: {sign}. The best checkpoint was kept. More images would help most; "
            "so may stronger augmentation, more weight decay, more frozen stages or a shorter run."
        ]
    if end > max(0.85 * start, SMALL_LOSS) and scores[best] < 0.9:
        return [
            f"Underfitting: the training loss hardly moved, from {start:.3g} to {end:.3g}. "
            "Try another train.learning_rate, a longer run or a larger backbone, and check the labels."
        ]
    late = scores[-1] - np.interp(0.75 * val_steps[-1], val_steps, scores)
    if len(scores) > 3 and late > max(0.02, 0.1 * (1 - scores[-1])) and not (val_losses and val_losses[-1] > 1.2 * end):
        return [f"Underfitting: the validation score still rose by {late:.3f} in the last quarter. Train for longer."]
    return [HEALTHY]
