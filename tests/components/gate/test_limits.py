import pytest

from striate.components.evaluate.result import EvaluationResult
from striate.components.gate import limits
from striate.configs.schema import Gate

EVALUATION = EvaluationResult(
    metrics={"accuracy": 0.9, "macro_f1": 0.6},
    by_class={"cat": {"recall": 0.99}, "dog": {"recall": 0.3}},
    metadata={},
    images=100,
    main_metric="accuracy",
    direction=1,
    class_metric="recall",
    interval=[0.85, 0.95],
    baseline_score=0.5,
    latency_ms=12,
)


@pytest.mark.parametrize(
    ("baseline", "direction", "passes"), [(0.89, 1, True), (0.9, 1, False), (0.91, -1, True), (0.8, -1, False)]
)
def test_a_model_must_beat_the_baseline_in_its_metrics_direction(baseline, direction, passes):
    evaluation = EVALUATION.model_copy(update={"baseline_score": baseline, "direction": direction})
    assert limits.beats_baseline(evaluation).passed == passes


def test_each_floor_and_limit_is_a_check_of_its_own():
    settings = Gate(
        floors={"macro_f1": 0.5},
        ceilings={"accuracy": 0.95, "macro_f1": 0.5},
        class_floors={"*": 0.5, "eel": 0.1},
        max_latency_ms=10,
        max_megabytes=5,
    )
    failed = [check.text for check in limits.within_limits(settings, EVALUATION, 4) if not check.passed]
    subjects = [text.split(" is ")[0].split(" cannot")[0] for text in failed]
    assert subjects == ["macro_f1", "recall of dog", "recall of eel", "latency in ms"]
