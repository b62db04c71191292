"""`striate check`: audit a data set and train nothing. A later run finds its steps in the cache."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from striate.components import tasks
from striate.components.analysis import second_shots
from striate.components.core.libraries import import_tensorflow
from striate.components.data import records as shards
from striate.components.data.dataset import SPLITS, Example, Finding, read_examples
from striate.components.data.formats.place import Place
from striate.components.data.labels import Labels
from striate.components.data.lineage import readable
from striate.components.ingest import sources
from striate.components.ingest.corrections import open_findings
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.report import check_files, data_as_read
from striate.components.report import findings as shown
from striate.components.report.page import Section, image_uri, render
from striate.configs.errors import InputError, StriateError
from striate.configs.loader import load_config
from striate.configs.schema import Config
from striate.models.backbones import FAST_BACKBONE
from striate.pipeline.engine.runner import Run
from striate.pipeline.tracking import champions

MAX_EMBEDDING_SIDE = 224
SHOWN = 24  # samples in the report


def nothing_read(findings: list[Finding]) -> dict[str, Any]:
    """An empty result with every key, for when no data could be read."""
    return {
        "layout": None,
        "choices": [],
        "classes": [],
        "examples": {},
        "class_counts": {},
        "findings": [finding.as_json() for finding in findings],
        "report": None,
        "corrections": None,
    }


def check(
    config: str | Path | Config, *overrides: str, embeddings: bool = True, out: str | Path | None = None
) -> dict[str, Any]:
    """Reports how the data was read and what is wrong with it. Fatal problems are findings of the kind `error`.

    The data as read is exported to `out`.
    """
    run = Run(load_config(config, overrides), until="preprocess", notifies=False, shows_findings=False)
    findings = run.findings
    if out:
        check_files.require_usable(Path(out), run.config.data)
    try:
        run.execute()
    except InputError as error:
        findings.insert(0, Finding("error", str(error)))
    else:
        if run.data and run.records:  # a worker other than the chief has neither
            findings += _against_champion(run, run.data, run.records)
            findings += _from_embeddings(run, run.data, run.records) if embeddings else []
    if not (data := run.data):
        return nothing_read(findings)
    records = run.records
    labels = data.result.labels
    name = run.config.name
    examples = readable(data, records) if records else list(read_examples(data))
    choices = data.result.choices
    if records:
        labels = replace(labels, pixels=records.result.labels.pixels)
    if labels.pixels.low and labels.pixels.high:
        ranges = dict.fromkeys(
            f"{low:g} to {high:g}" for low, high in zip(labels.pixels.low, labels.pixels.high, strict=True)
        )
        choices = [*choices, f"In 16-bit and float images, values from {', '.join(ranges)} run from black to white."]
    roots = [Place(path).root for path in sources.places(run.config.data).values()]
    result = nothing_read(findings) | {
        "layout": data.result.layout,
        "choices": choices,
        "classes": run.result.classes,
        "examples": run.result.examples,
        "class_counts": _class_counts(examples, run.config.task, labels),
        "report": str(report := run.workspace.root / f"{name}-check.html"),
    }
    if out:
        check_files.write_data(examples, run.config.task, labels, Path(out))
    draft = (Path(out), "corrections") if out else (run.workspace.root, f"{name}-corrections")
    result["corrections"] = str(check_files.write_draft(findings, run.config.data, roots, *draft))
    report.write_bytes(_page(name, result, findings, _samples(examples, run.config.task, labels)))
    return result


def _from_embeddings(run: Run, data: IngestArtifact, records: PreprocessArtifact) -> list[Finding]:
    # An image that is stored in tiles is represented by its first.
    entries = {entry.id: entry for split in SPLITS for entry in reversed(shards.entries(records, split))}
    examples = readable(data, records)
    side = min(records.result.image_size, MAX_EMBEDDING_SIDE)
    with run.console.step("embed", "to look for wrong labels and second shots"):
        try:
            import_tensorflow()
            from striate.components.analysis.features import embed_records

            embeddings = embed_records([entries[x.id] for x in examples], FAST_BACKBONE, side, run.console)
            issues = _from_audit(run, records, [(example, entries[example.id]) for example in examples])
        except StriateError as error:  # the weights cannot be downloaded
            return [Finding("skipped", f"Labels and scenes were not compared. {error}")]
    issues += tasks.reader_for(run.config.task).find_label_issues(examples, embeddings)
    return open_findings(issues + second_shots.find(examples, embeddings, run.findings), data.result.reviewed)


def _from_audit(run: Run, records: PreprocessArtifact, examples: list[tuple[Example, shards.Entry]]) -> list[Finding]:
    from striate.components.train import build, devices, weights

    config = run.steps.config
    if not (audit := tasks.audit_for(config.task)):
        return []
    setup = build.setup_for(config, records.result)
    policy = devices.policy_for(devices.precision(config.train, config.model.backbone))
    learner = build.build_learner(setup, [entry.summary for _, entry in examples], policy)
    if published := weights.published_file(config.model.backbone):
        weights.load(learner, published)
    return audit(learner, examples, run.console)


def _class_counts(examples: list[Example], task: str, labels: Labels) -> dict[str, dict[str, int]]:
    """For each class, the number of images in each split."""
    reader = tasks.reader_for(task)
    counts = Counter((name, x.split or "train") for x in examples for name in data_as_read.labels_of(x, reader))
    names = dict.fromkeys([*labels.classes, *sorted(name for name, _ in counts)])
    return {name: {split: counts[name, split] for split in SPLITS} for name in names}


def _samples(examples: list[Example], task: str, labels: Labels) -> Section:
    reader = tasks.reader_for(task)
    pictures = []
    for example, _, overlay, _ in data_as_read.samples(examples, reader, labels, SHOWN):
        named = ", ".join(data_as_read.labels_of(example, reader))
        pictures.append(
            (image_uri(overlay, 480), f"{named}\n{example.split}: {'/'.join(Path(example.path).parts[-3:])}")
        )
    return Section("Labels as read", "From each split and class in turn.", pictures=pictures, picture_width=240)


def _page(name: str, result: dict[str, Any], findings: list[Finding], samples: Section) -> bytes:
    counts = [["class", *SPLITS], *([label, *own.values()] for label, own in result["class_counts"].items())]
    sections = [
        Section("How it was read", f"The layout is {result['layout']}.", result["choices"][: shown.MAX_ITEMS]),
        *shown.sections(findings),
        Section("Classes", "The images that show each.", table=counts),
        samples,
    ]
    figures = {f"{split} images": str(count) for split, count in result["examples"].items()}
    return render(f"{name}: data check", f"{len(findings)} findings.", figures, sections)


def _against_champion(run: Run, data: IngestArtifact, records: PreprocessArtifact) -> list[Finding]:
    """The gate's data checks that would fail, whatever model was trained on this data."""
    name = run.config.name
    try:
        champion = champions.champion(run.steps.registry, name)
    except StriateError as error:
        return [Finding("skipped", f"The data was not compared with the champion's. {error}")]
    if not champion:
        return []
    from striate.components.gate.judge import data_checks
    from striate.components.gate.versions import Version

    version = Version(champion["version"], Path(champion["onnx"]).parent)
    return [
        Finding(check.kind, f"A model of this data would not replace {name} version {version.number}: {check.text}")
        for check in data_checks(version, data, records)
        if not check.passed
    ]
