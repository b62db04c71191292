"""Whether a model deserves to replace the champion."""

from dataclasses import dataclass

import numpy as np

from striate.components.artifact import Facts
from striate.components.dataset import Labels
from striate.components.evaluate import paired_change
from striate.components.scorer import Row, Scorer
from striate.configs.schema import Gate


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str


def own_checks(settings: Gate, evaluation: Facts, megabytes: float) -> list[Check]:
    """What a model must meet whether or not there is a champion."""
    metrics, main, by_class = evaluation["metrics"], evaluation["main_metric"], evaluation["by_class"]
    is_better = evaluation["direction"] * (metrics[main] - evaluation["trivial"]) > 0
    side = "above" if evaluation["direction"] > 0 else "below"
    checks = [
        Check(
            is_better,
            f"{main} {metrics[main]:.3f} is {'' if is_better else 'not '}{side} the {evaluation['trivial']:.3f} "
            "of a predictor that ignores the image.",
        )
    ]
    checks += [_bound(name, metrics.get(name), floor) for name, floor in settings.floors.items()]
    checks += [_bound(name, metrics.get(name), limit, "ceiling") for name, limit in settings.ceilings.items()]
    floors = dict.fromkeys(by_class, settings.class_floors["*"]) if "*" in settings.class_floors else {}
    floors |= {name: floor for name, floor in settings.class_floors.items() if name != "*"}
    metric = evaluation["class_metric"]
    checks += [
        _bound(f"{metric} of {name}", by_class.get(name, {}).get(metric), floor) for name, floor in floors.items()
    ]
    for name, value, limit in (
        ("Latency in ms", evaluation["latency_ms"], settings.max_latency_ms),
        ("Size in MB", megabytes, settings.max_megabytes),
    ):
        if limit:
            checks.append(Check(value <= limit, f"{name} is {value:.1f}; the limit is {limit:g}."))
    return checks


def _bound(name: str, value: float | None, limit: float, kind: str = "floor") -> Check:
    if value is None:
        return Check(False, f"{name} cannot be measured on these test images; the {kind} is {limit:g}.")
    passed = value >= limit if kind == "floor" else value <= limit
    return Check(passed, f"{name} is {value:.3f}; the {kind} is {limit:g}.")


def against_champion(settings: Gate, scorer: Scorer, rows: list[Row], champions: list[Row], labels: Labels) -> Check:
    """Both lists judge the same test images, none of which the champion learnt from."""
    if not rows:
        return Check(
            False, "The champion learnt from every test image, so there is no fair comparison. Add new test images."
        )
    change, changes = paired_change(scorer, rows, champions, labels)
    worst = float(np.quantile(scorer.direction * changes, 1 - settings.confidence))
    return Check(
        worst >= -settings.tolerance - 1e-9,
        f"Against the champion on {len(rows)} test images, the change in {scorer.main_metric} is {change:+.3f}, "
        f"and with {settings.confidence:.0%} confidence no worse than {scorer.direction * worst:+.3f}; "
        f"the limit is {-scorer.direction * settings.tolerance:+.3f}.",
    )
