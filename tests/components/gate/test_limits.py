from striate.components.gate import limits
from striate.configs.schema import Gate

EVALUATION = {
    "metrics": {"accuracy": 0.9, "macro_f1": 0.6},
    "main_metric": "accuracy",
    "direction": 1,
    "class_metric": "recall",
    "by_class": {"cat": {"recall": 0.99}, "dog": {"recall": 0.3}},
    "latency_ms": 12,
}


def test_a_model_must_beat_the_baseline_in_its_metrics_direction():
    cases = [{"trivial": 0.89}, {"trivial": 0.9}, {"trivial": 0.91, "direction": -1}, {"trivial": 0.8, "direction": -1}]
    assert [limits.beats_baseline(EVALUATION | case).passed for case in cases] == [True, False, True, False]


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
