"""`striate check`: audit a data set and train nothing. A later run finds its steps in the cache."""

from pathlib import Path
from typing import Any

from striate.components import tasks
from striate.components.dataset import Finding
from striate.components.report import findings as shown
from striate.components.report.page import Section, render
from striate.configs.errors import InputError, StriateError
from striate.configs.loader import load_config
from striate.pipeline import champions
from striate.pipeline.console import import_tensorflow_quietly
from striate.pipeline.result import Result
from striate.pipeline.runner import Run
from striate.pipeline.steps import Steps


def check(config: str | Path, *overrides: str, embeddings: bool = True) -> dict[str, Any]:
    """Gives `classes`, `examples`, `findings` and `report`. What would stop a run is a finding of the kind `error`."""
    run = Run(load_config(config, overrides), Result(), until="preprocess")
    run.console.shows_findings = False
    run.is_part = True
    steps, findings = run.steps, run.steps.findings
    try:
        run.execute()
    except InputError as error:
        findings.insert(0, Finding("error", str(error)))
    else:
        findings += _against_champion(steps)
        if embeddings and tasks.reading(run.config.task).HAS_IMAGE_LABELS:
            with run.console.step("embed", "to look for wrong labels"):
                import_tensorflow_quietly()
                from striate.components import suspects

                try:
                    findings += suspects.find(steps.done["ingest"], steps.done["preprocess"], run.console)
                except StriateError as error:  # no way to the weights
                    findings.append(Finding("skipped", f"Labels were not checked. {error}"))
    report = None
    if data := steps.done.get("ingest"):
        table = [["class", "training images"], *map(list, data.facts["images_by_class"].items())]
        counts = {f"{split} images": str(count) for split, count in run.result.examples.items()}
        report = run.workspace.root / f"{run.config.name}-check.html"
        report.write_bytes(
            render(
                f"{run.config.name}: data check",
                f"{len(findings)} findings.",
                counts,
                [*shown.sections(findings), Section("Classes", table=table)],
            )
        )
    listed = [finding.as_fact() for finding in findings]
    return {
        "classes": run.result.classes,
        "examples": run.result.examples,
        "findings": listed,
        "report": report and str(report),
    }


def _against_champion(steps: Steps) -> list[Finding]:
    """What the gate would refuse in this data, whatever model was trained on it."""
    name = steps.config.name
    try:
        champion = champions.champion(steps.registry, name)
    except StriateError as error:
        return [Finding("skipped", f"The data was not compared with the champion's. {error}")]
    if not champion:
        return []
    from striate.components.gate.judge import data_checks
    from striate.components.gate.versions import Version

    version = Version(champion["version"], Path(champion["onnx"]).parent)
    return [
        Finding(check.kind, f"A model of this data would not replace {name} version {version.number}: {check.text}")
        for check in data_checks(version, steps.done["ingest"], steps.done["preprocess"])
        if not check.passed
    ]
