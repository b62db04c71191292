import numpy as np
import pytest

from striate.components import gate
from striate.components.tasks.classification.scoring import ClassificationScorer
from striate.configs.schema import Gate


def promoted_share(change, disagreement, trials=150):
    """Of models whose true accuracy differs from the champion's by `change`, on 500 images."""
    random, passed = np.random.default_rng(0), 0
    for _ in range(trials):
        outcome = random.choice(
            [1, -1, 0], 500, p=[(disagreement + change) / 2, (disagreement - change) / 2, 1 - disagreement]
        )
        rows, champions = ([{"quality": float(value != wrong)} for value in outcome] for wrong in (-1, 1))
        passed += gate.against_champion(Gate(), ClassificationScorer(None), rows, champions, None).passed
    return passed / trials


@pytest.mark.parametrize("disagreement", [0.06, 0.15])
def test_three_points_worse_is_rarely_promoted_and_three_better_usually(disagreement):
    assert promoted_share(-0.03, disagreement) < 0.05
    assert promoted_share(0.03, disagreement) > 0.8


def test_each_floor_and_limit_is_a_check_of_its_own():
    evaluation = {"metrics": {"accuracy": 0.9, "macro_f1": 0.6}, "main_metric": "accuracy", "class_metric": "recall"}
    evaluation |= {"by_class": {"cat": {"recall": 0.99}, "dog": {"recall": 0.3}}, "trivial": 0.9, "latency_ms": 12}
    evaluation["direction"] = 1
    settings = Gate(
        floors={"macro_f1": 0.5},
        ceilings={"accuracy": 0.95, "macro_f1": 0.5},
        class_floors={"*": 0.5, "eel": 0.1},
        max_latency_ms=10,
        max_megabytes=5,
    )
    failed = [
        check.text.split(" is ")[0].split(" cannot")[0]
        for check in gate.own_checks(settings, evaluation, 4)
        if not check.passed
    ]
    assert failed == ["accuracy 0.900", "macro_f1", "recall of dog", "recall of eel", "Latency in ms"]
