"""`striate compare`: runs and versions side by side. The first is the baseline."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from striate.components import evaluate, images, version_files
from striate.components.artifact import read_json
from striate.components.dataset import Labels
from striate.components.report import charts
from striate.components.report.page import Section, render, thumbnail
from striate.components.scorer import Row
from striate.configs.errors import InputError
from striate.pipeline.registry import REFERENCE, Registry
from striate.pipeline.workspace import DEFAULT, Workspace

LATEST = 4  # versions that a bare name stands for
SHOWN = 12
CURVES = {"loss": "Training loss", "val_score": "Validation score"}


@dataclass
class Entrant:
    title: str
    run: Any
    folder: Path | None  # None for a run that was never registered
    evaluation: dict[str, Any] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)


def compare(
    *models: str, out: str | Path | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None
) -> dict[str, Any]:
    """Each model is NAME@alias, NAME/version, a run id, or NAME for its latest versions. `out` receives the page."""
    registry = Registry(Workspace(workspace, tracking_uri))
    registry.workspace.require_store()
    with registry.reachable():
        entrants = [entrant for model in models for entrant in _entrants(registry, model)]
        histories = {
            name: [registry.client.get_metric_history(e.run.info.run_id, name) for e in entrants] for name in CURVES
        }
    if len(entrants) < 2:
        raise InputError(
            "There is only one model to compare.", "Name another, as in: striate compare NAME@champion NAME/3"
        )
    params = [entrant.run.data.params for entrant in entrants]
    figures = [
        {
            k: v
            for k, v in e.run.data.metrics.items()
            if k.startswith("test_") or k in ("latency_ms", "megabytes", "train_seconds", "val_score")
        }
        for e in entrants
    ]
    result = {
        "models": [entrant.title for entrant in entrants],
        "settings": {
            key: values
            for key in sorted(set().union(*params))
            if len(set(values := [own.get(key) for own in params])) > 1
        },
        "metrics": {key: [own.get(key) for own in figures] for key in sorted(set().union(*figures))},
        "intervals": [entrant.evaluation.get("interval") for entrant in entrants],
        "main_metrics": [entrant.evaluation.get("main_metric") for entrant in entrants],
        "pairs": [_pair(entrants[0], entrant) for entrant in entrants[1:]],
    }
    if out:
        Path(out).write_bytes(_page(result, histories))
    return result


def table(result: dict[str, Any]) -> list[list[str]]:
    """The metrics and the settings that differ, under a header."""
    rows = [["", *result["models"]]]
    for key, values in result["metrics"].items():
        cells = []
        for value, main, interval in zip(values, result["main_metrics"], result["intervals"], strict=True):
            spread = f" ({interval[0]:.3f} to {interval[1]:.3f})" if key == f"test_{main}" else ""
            cells.append("-" if value is None else f"{value:.3f}{spread}")
        rows.append([key, *cells])
    return rows + [[key, *map(str, values)] for key, values in result["settings"].items()]


def _entrants(registry: Registry, model: str) -> list[Entrant]:
    versions = [registry.resolve(model)] if REFERENCE.fullmatch(model) else registry.versions(model)[-LATEST:]
    if not versions and re.fullmatch(r"[0-9a-f]{32}", model):
        if not (versions := registry.client.search_model_versions(f"run_id = '{model}'")[:1]):
            return [Entrant(f"run {model[:8]}", registry.client.get_run(model), None)]
    elif not versions:
        raise InputError(f"{model} is not a registered model or a run id.", "`striate status` lists them.")
    entrants = []
    for version in versions:
        folder, run = registry.folder(version), registry.client.get_run(version.run_id)
        rows = {row["id"]: row for row in read_json(folder / version_files.RESULTS)}
        entrants.append(
            Entrant(
                f"{version.name}/{version.version}", run, folder, read_json(folder / version_files.EVALUATION), rows
            )
        )
    return entrants


def _pair(base: Entrant, other: Entrant) -> dict[str, Any]:
    """How `other` differs from `base` on the test images that they share."""
    shared = [key for key in base.rows if key in other.rows]
    pair: dict[str, Any] = {
        "model": other.title,
        "shared_images": len(shared),
        "difference": None,
        "better": [],
        "worse": [],
    }
    pair["same_test_set"] = len(shared) == len(base.rows) == len(other.rows) > 0
    metric = base.evaluation.get("main_metric")
    is_alike = metric == other.evaluation.get("main_metric")
    if not (shared and is_alike and other.folder):
        return pair | {
            "text": f"{other.title} and {base.title} share no test results, so their metrics are not comparable."
        }
    scorer, labels = evaluate.open_scorer(other.folder / version_files.MODEL), Labels(**other.evaluation["labels"])
    before, after = ([entrant.rows[key] for key in shared] for entrant in (base, other))
    change, changes = evaluate.paired_change(scorer, after, before, labels)
    low, high = np.quantile(changes, [0.025, 0.975]).tolist()
    moved = sorted(zip(before, after, strict=True), key=lambda rows: rows[1]["quality"] - rows[0]["quality"])
    listed = [
        {
            "file": new["file"],
            "before": scorer.caption(old),
            "after": scorer.caption(new),
            "change": new["quality"] - old["quality"],
        }
        for old, new in moved
    ]
    pair |= {
        "difference": change,
        "interval": [low, high],
        "worse": [image for image in listed if image["change"] < -0.01],
    }
    pair["better"] = [image for image in listed[::-1] if image["change"] > 0.01]
    warning = "" if pair["same_test_set"] else f"The test sets differ ({len(base.rows)} and {len(other.rows)} images). "
    verdict = "no clear difference" if low <= 0 <= high else "better" if scorer.direction * low > 0 else "worse"
    return pair | {
        "text": f"{warning}On {len(shared)} shared images, {other.title} changes {metric} by {change:+.3f} "
        f"from {base.title} "
        f"(95% interval {low:+.3f} to {high:+.3f}: {verdict}). "
        f"{len(pair['better'])} images got better and {len(pair['worse'])} worse."
    }


def _page(result: dict[str, Any], histories: dict[str, list[list[Any]]]) -> bytes:
    curves = []
    for name, title in CURVES.items():
        points = [sorted((metric.step, metric.value) for metric in history) for history in histories[name]]
        series = {
            model: ([x for x, _ in line], [y for _, y in line])
            for model, line in zip(result["models"], points, strict=True)
        }
        curves.append(charts.lines(title, "step", series))
    sections = [
        Section("Verdict", items=[pair["text"] for pair in result["pairs"]]),
        Section("Metrics, and the settings that differ", "Brackets give 95% intervals.", table=table(result)),
        Section("Curves", charts=curves),
    ]
    for pair in result["pairs"]:
        for kind in ("better", "worse"):
            pictures = []
            for image in pair[kind][:SHOWN]:
                with contextlib.suppress(images.UnreadableImage):  # the data may have moved since
                    caption = f"{Path(image['file']).name}\nbefore: {image['before']}\nafter: {image['after']}"
                    pictures.append((thumbnail(image["file"]), caption))
            if pair[kind]:
                sections.append(
                    Section(f"{kind.capitalize()} in {pair['model']}", f"{len(pair[kind])} images.", pictures=pictures)
                )
    return render("Comparison", " against ".join(result["models"]), {}, sections)
