"""`striate compare`: runs and versions side by side. The first is the baseline."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.core.files import some
from striate.components.data import images
from striate.components.evaluate import measure
from striate.components.gate import contract, labelled_images
from striate.components.gate.evaluation_file import EvaluationFile
from striate.components.report import charts
from striate.components.report.page import Section, render, thumbnail
from striate.components.tasks.evaluator import Row, open_evaluator
from striate.configs.errors import InputError
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking.registry import REFERENCE, Registry

LATEST = 4  # the number of latest versions that a bare name selects
SHOWN = 12
CURVES = {"loss": "Training loss", "val_score": "Validation score"}


@dataclass
class ComparedRun:
    title: str
    run: Any
    folder: Path | None  # None for a run that was never registered
    evaluation: EvaluationFile | None = None
    rows: list[Row] = field(default_factory=list)


def compare(
    *models: str, out: str | Path | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None
) -> dict[str, Any]:
    """Each model is NAME@alias, NAME/version, a run id, or NAME for its latest versions. `out` receives the page."""
    registry = Registry(Workspace(workspace, tracking_uri))
    registry.workspace.require_store()
    with registry.reachable():
        runs = [compared for model in models for compared in _runs_of(registry, model)]
        histories = {
            name: [registry.client.get_metric_history(e.run.info.run_id, name) for e in runs] for name in CURVES
        }
    if len(runs) < 2:
        raise InputError(
            "There is only one model to compare.", "Name another, as in: striate compare NAME@champion NAME/3"
        )
    params = [compared.run.data.params for compared in runs]
    figures = [
        {
            k: v
            for k, v in e.run.data.metrics.items()
            if k.startswith("test_") or k in ("latency_ms", "megabytes", "train_seconds", "val_score")
        }
        for e in runs
    ]
    result = {
        "models": [compared.title for compared in runs],
        "settings": {
            key: values
            for key in sorted(set().union(*params))
            if len(set(values := [own.get(key) for own in params])) > 1
        },
        "metrics": {key: [own.get(key) for own in figures] for key in sorted(set().union(*figures))},
        "intervals": [compared.evaluation.interval if compared.evaluation else None for compared in runs],
        "main_metrics": [compared.evaluation.main_metric if compared.evaluation else None for compared in runs],
        "pairs": [_pair(runs[0], compared) for compared in runs[1:]],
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
            interval_text = f" ({interval[0]:.3f} to {interval[1]:.3f})" if key == f"test_{main}" else ""
            cells.append("-" if value is None else f"{value:.3f}{interval_text}")
        rows.append([key, *cells])
    return rows + [[key, *map(str, values)] for key, values in result["settings"].items()]


def _runs_of(registry: Registry, model: str) -> list[ComparedRun]:
    versions = [registry.resolve(model)] if REFERENCE.fullmatch(model) else registry.versions(model)[-LATEST:]
    if not versions and re.fullmatch(r"[0-9a-f]{32}", model):
        if not (versions := registry.client.search_model_versions(f"run_id = '{model}'")[:1]):
            return [ComparedRun(f"run {model[:8]}", registry.client.get_run(model), None)]
    elif not versions:
        raise InputError(f"{model} is not a registered model or a run id.", "`striate status` lists them.")
    runs = []
    for version in versions:
        folder = registry.folder(version)
        run = registry.client.get_run(version.run_id)
        rows = read_json(folder / version_files.RESULTS)
        runs.append(ComparedRun(f"{version.name}/{version.version}", run, folder, EvaluationFile.read(folder), rows))
    return runs


def _pair(base: ComparedRun, other: ComparedRun) -> dict[str, Any]:
    """How `other` differs from `base` on the test images that they share."""
    old_rows, new_rows = _by_image(base.rows, other.rows)
    shared = [key for key in old_rows if key in new_rows]
    pair: dict[str, Any] = {
        "model": other.title,
        "shared_images": len(shared),
        "difference": None,
        "better": [],
        "worse": [],
    }
    pair["same_test_set"] = len(shared) == len(old_rows) == len(new_rows) > 0
    not_comparable = f"{other.title} and {base.title} share no test results, so their metrics are not comparable."
    if not (base.evaluation and other.evaluation and other.folder):
        return pair | {"text": not_comparable}
    metric = base.evaluation.main_metric
    is_alike = metric == other.evaluation.main_metric
    if is_alike and (breaches := _breaches(base, other)):
        return pair | {"text": f"{other.title} is not comparable with {base.title}: {' Also, '.join(breaches)}"}
    if not (shared and is_alike):
        return pair | {"text": not_comparable}
    evaluator = open_evaluator(other.folder / version_files.MODEL)
    labels = other.evaluation.labels
    before, after = ([rows[key] for key in shared] for rows in (old_rows, new_rows))
    change, changes = measure.paired_change(evaluator, after, before, labels)
    low, high = np.quantile(changes, [0.025, 0.975]).tolist()
    moved = sorted(zip(before, after, strict=True), key=lambda rows: rows[1]["quality"] - rows[0]["quality"])
    listed = [
        {
            "file": new["file"],
            "before": evaluator.caption(old),
            "after": evaluator.caption(new),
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
    if odd := set(base.evaluation.labels.classes) ^ set(labels.classes):
        warning += f"Only one of them has the classes {some(sorted(odd), contract.NAMED)}. "
    verdict = "no clear difference" if low <= 0 <= high else "better" if evaluator.direction * low > 0 else "worse"
    return pair | {
        "text": f"{warning}On {len(shared)} shared images, {other.title} changes {metric} by {change:+.3f} "
        f"from {base.title} "
        f"(95% interval {low:+.3f} to {high:+.3f}: {verdict}). "
        f"{len(pair['better'])} images got better and {len(pair['worse'])} worse."
    }


def _by_image(first: list[Row], second: list[Row]) -> list[dict[Any, Row]]:
    """Indexes each list's rows by image and label. Rows of releases up to 0.3.0 have only a file-based id."""
    has_pixels = all("pixel_hash" in row for row in first[:1] + second[:1])
    return [
        {(row["pixel_hash"], row["label_hash"]) if has_pixels else row["id"]: row for row in rows}
        for rows in (first, second)
    ]


def _breaches(base: ComparedRun, other: ComparedRun) -> list[str]:
    """How the two runs' labels differ in meaning. Comparing only images whose labels agree would hide that."""
    if not (base.folder and other.folder):
        return []
    before, after = (labelled_images.of_version(folder) for folder in (base.folder, other.folder))
    same_images = contract.keeps_labels(before, after, {}, base.title)
    if not same_images.passed:
        return [same_images.text]
    # The gate also scored its champion on the new labels, which shows changes within masks and boxes.
    for first, second in ((base, other), (other, base)):
        judged = second.evaluation
        if judged and first.title == f"{second.title.partition('/')[0]}/{judged.judged_against}":
            return [check.text for check in judged.checks if check.kind == "changed_labels" and not check.passed]
    return []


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
