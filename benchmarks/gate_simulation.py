"""How often the gate passes a classifier whose true quality is known. Nothing is trained.

usage: python benchmarks/gate_simulation.py [TRIALS]
"""

import sys

import numpy as np

from striate.components.data.labels import Labels
from striate.components.gate import quality
from striate.components.tasks.classification.evaluation import ClassificationEvaluator
from striate.configs.schema import Gate


def comparison(random, change=0.0, images=500, classes=10, disagreement=0.1, both_wrong=0.05, uneven=False):
    """One test set. `change` is the true change in accuracy, and `disagreement` the share that only one gets right.

    With `uneven`, class sizes follow Zipf's law, and some classes are many times as hard as others.
    """
    sizes = 1 / np.arange(1, classes + 1) if uneven else np.ones(classes)
    sizes /= sizes.sum()
    hardness = random.exponential(size=classes) if uneven else np.ones(classes)
    hardness = np.minimum(hardness / (hardness @ sizes), 0.9 / (disagreement + both_wrong))
    truths = random.choice(classes, images, p=sizes)
    limits = np.cumsum([(disagreement + change) / 2, (disagreement - change) / 2, both_wrong])
    outcomes = np.searchsorted(limits, random.random(images) / hardness[truths])  # won, lost, both wrong, both right
    return compared(truths, np.isin(outcomes, (0, 3)), np.isin(outcomes, (1, 3)))


def compared(truths, model_is_right, champion_is_right):
    def rows(is_right):
        return [
            {"truth": str(truth), "label": str(truth) if right else "", "quality": float(right)}
            | {"score": 1.0, "in_top": True}
            for truth, right in zip(truths, is_right, strict=True)
        ]

    labels = Labels(sorted(set(map(str, truths))))
    return quality.Comparison(ClassificationEvaluator(None), labels, rows(model_is_right), rows(champion_is_right))


def passes(one):
    return quality.no_worse(Gate(), one).passed and quality.no_collapse(one, 1).passed


def collapses(one):
    return not quality.no_collapse(one, 1).passed


def share(outcome, trials, **scenario):
    random = np.random.default_rng(0)
    return np.mean([outcome(comparison(random, **scenario)) for _ in range(trials)])


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    print("Passes, by test images and true change")
    for images in (20, 100, 500, 2000):
        shares = (
            f"{change:+.2f}: {share(passes, trials, change=change, images=images):.1%}"
            for change in (-0.03, -0.01, 0, 0.03)
        )
        print(f"  {images:>5}", *shares, sep="  ")
    print(f"  50 classes, +0.03: {share(passes, trials, change=0.03, classes=50):.1%}")
    print("An equal model is stopped by the per-class check, on 500 images")
    for classes in (2, 10, 50, 200):
        for both_wrong in (0.0, 0.05, 0.3):
            even, uneven = (
                share(collapses, trials, classes=classes, both_wrong=both_wrong, uneven=uneven)
                for uneven in (False, True)
            )
            print(f"  {classes:>3} classes, both wrong on {both_wrong:.0%}: {even:.1%} if even, {uneven:.1%} if uneven")
