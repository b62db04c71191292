"""Checks that apply whether or not there is a champion."""

from striate.components.evaluate.result import EvaluationResult
from striate.components.gate.verdict import Check
from striate.configs.schema import Gate


def beats_baseline(evaluation: EvaluationResult) -> Check:
    metric = evaluation.main_metric
    baseline = evaluation.baseline_score
    score = evaluation.metrics[metric]
    is_better = evaluation.direction * (score - baseline) > 0
    side = "above" if evaluation.direction > 0 else "below"
    return Check(
        "no_skill",
        is_better,
        f"{metric} {score:.3f} is {'' if is_better else 'not '}{side} the {baseline:.3f} "
        "of a predictor that ignores the image.",
    )


def within_limits(settings: Gate, evaluation: EvaluationResult, megabytes: float) -> list[Check]:
    """A check for each floor and ceiling that the user set."""
    metrics = evaluation.metrics
    by_class = evaluation.by_class
    checks = [_bound(name, metrics.get(name), floor) for name, floor in settings.floors.items()]
    checks += [_bound(name, metrics.get(name), limit, "ceiling") for name, limit in settings.ceilings.items()]
    floors = dict.fromkeys(by_class, settings.class_floors["*"]) if "*" in settings.class_floors else {}
    floors |= {name: floor for name, floor in settings.class_floors.items() if name != "*"}
    metric = evaluation.class_metric
    checks += [
        _bound(f"{metric} of {name}", by_class.get(name, {}).get(metric), floor) for name, floor in floors.items()
    ]
    for name, value, limit in (
        ("latency in ms", evaluation.latency_ms, settings.max_latency_ms),
        ("size in MB", megabytes, settings.max_megabytes),
    ):
        if limit:
            checks.append(Check("limit", value <= limit, f"{name} is {value:.1f}; the limit is {limit:g}."))
    return checks


def _bound(name: str, value: float | None, limit: float, side: str = "floor") -> Check:
    if value is None:
        return Check("limit", False, f"{name} cannot be measured on these test images; the {side} is {limit:g}.")
    passed = value >= limit if side == "floor" else value <= limit
    return Check("limit", passed, f"{name} is {value:.3f}; the {side} is {limit:g}.")
