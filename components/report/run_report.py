"""The report of one run, from its artifacts."""

from typing import Any

from striate.components.core.artifact import read_json
from striate.components.data.dataset import Finding
from striate.components.evaluate.result import SECTIONS, RunArtifacts
from striate.components.preprocess.result import PreprocessResult
from striate.components.report import charts
from striate.components.report import findings as shown
from striate.components.report.diagnosis import curve, diagnosis
from striate.components.report.page import Section, render
from striate.components.train.result import TrainResult


def run_report(
    title: str,
    decision: str,
    network: str,
    gate: Section,
    settings: dict[str, Any],
    run: RunArtifacts,
    findings: list[Finding],
    drift: list[Section],
) -> bytes:
    evaluation = run.evaluated.result
    exported = run.exported.result
    low, high = evaluation.interval
    subtitle = (
        f"The exported ONNX file, scored on {evaluation.images} original test images. "
        f"The 95% interval of {evaluation.main_metric} is {low:.3f} to {high:.3f}."
    )
    subtitle += "".join(f" {finding.message}" for finding in findings if finding.kind == "sample")
    if exported.int8:
        subtitle += f" {exported.int8}"
    figures = {name: f"{value:.3f}" for name, value in evaluation.metrics.items()}
    figures |= {"ms an image": f"{evaluation.latency_ms:.1f}", "MB": f"{exported.megabytes:.1f}"}
    sections = [
        gate,
        _training(run.trained.result, network),
        *_by_class(evaluation.by_class, run.data.result.images_by_class),
        *(Section(**section) for section in read_json(run.evaluated.folder / SECTIONS)),
        _data(run.records.result),
        *shown.sections([finding for finding in findings if finding.kind != "sample"]),
        *drift,
        Section("Settings", table=[["key", "value"], *([key, str(value)] for key, value in settings.items())]),
    ]
    return render(title, subtitle, figures, sections, decision)


def _training(training: TrainResult, network: str) -> Section:
    if training.members:
        text = "An ensemble: the mean of these versions, whose reports have the curves."
        return Section("Training", text, training.members)
    if not training.planned_steps:
        return Section(
            "Training", f"{network} No updates were made. Features and fitting the head took {training.seconds:.0f} s."
        )
    history = training.history
    names = list(dict.fromkeys(name for point in history for name in point))
    groups = {
        "Loss": [name for name in names if "loss" in name],
        "Validation": [name for name in names if name.startswith("val_") and "loss" not in name],
        "Learning rate": ["learning_rate"],
    }
    stopped = " Stopped early, as validation no longer improved." if training.steps < training.planned_steps else ""
    return Section(
        "Training",
        f"{network} {training.steps} steps ({training.epochs:.1f} epochs) in {training.seconds:.0f} s "
        f"on {training.devices}, "
        f"{training.input_wait_seconds:.0f} s of it waiting for input. "
        f"It used {training.training_rate:.0f} examples a second; the input pipeline alone gives "
        f"{training.input_rate or 0:.0f}. "
        f"The weights of step {training.best_step} validated best, and were exported.{stopped}",
        diagnosis(history),
        charts=[
            charts.lines(title, "step", {name: curve(history, name) for name in group})
            for title, group in groups.items()
        ],
    )


def _by_class(by_class: dict[str, dict[str, float]], trained: dict[str, int]) -> list[Section]:
    columns = list(next(iter(by_class.values()), {}))
    rows = [
        [name, count, *(by_class.get(name, {}).get(column, "-") for column in columns)]
        for name, count in trained.items()
    ]
    return [Section("By class", table=[["class", "training images", *columns], *rows])] if by_class else []


def _data(records: PreprocessResult) -> Section:
    def listed(values: list[float]) -> str:
        return ", ".join(f"{value:.4f}" for value in values)

    counts = records.examples
    return Section(
        "Data",
        f"{counts['train']} training, {counts['val']} validation and {counts['test']} test images. "
        f"Training pixels have the RGB mean {listed(records.colour.mean)} "
        f"and the PCA eigenvalues {listed(records.colour.eigenvalues)}.",
    )
