"""The evaluate step: scores the ONNX model on the original test images."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from striate.components.core import version_files
from striate.components.core.artifact import write_json
from striate.components.core.observer import SILENT, Observer
from striate.components.data.lineage import Lineage
from striate.components.evaluate import measure
from striate.components.evaluate.result import SECTIONS, EvaluationResult
from striate.components.export.result import ExportArtifact
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.report.page import Section, image_uri
from striate.components.tasks.evaluator import Evaluator, open_evaluator
from striate.components.tasks.predictor import open_predictor
from striate.components.train.result import SAMPLES, TrainArtifact


def evaluate(
    data: IngestArtifact,
    records: PreprocessArtifact,
    trained: TrainArtifact,
    exported: ExportArtifact,
    out: Path,
    observer: Observer = SILENT,
) -> EvaluationResult:
    labels = data.result.labels
    lineage = Lineage.of_folder(trained.folder)
    examples = lineage.held_out(data, records, "test")
    path = exported.folder / version_files.MODEL
    evaluator = open_evaluator(path, threads=1)
    evaluator.calibrate(lineage.held_out(data, records, "val"), labels)
    rows = measure.evaluate_all(evaluator, examples, labels, observer)
    write_json(out / version_files.RESULTS, rows)
    sections = [*evaluator.sections(rows, examples, labels), *_augmented_samples(evaluator, trained.folder / SAMPLES)]
    write_json(out / SECTIONS, [asdict(section) for section in sections])
    scores = evaluator.scores(rows, labels)
    resampled = measure.bootstrap(evaluator.weighted_metric(rows, labels), len(rows))
    return EvaluationResult(
        metrics=scores.metrics,
        by_class=scores.by_class,
        metadata=scores.metadata,
        images=len(rows),
        main_metric=evaluator.main_metric,
        direction=evaluator.direction,
        class_metric=evaluator.class_metric,
        interval=np.quantile(resampled, [0.025, 0.975]).tolist(),
        baseline_score=evaluator.baseline_score(rows, labels),
        latency_ms=measure.latency(open_predictor(path), examples),
    )


def _augmented_samples(evaluator: Evaluator, path: Path) -> list[Section]:
    if not path.exists():  # an ensemble has none
        return []
    with np.load(path) as stored:
        batch = dict(stored)
    examples = (dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True))
    pictures = [(image_uri(evaluator.draw_training_example(example)), "") for example in examples]
    return [Section("Augmented samples", "The first examples of the run, as the network saw them.", pictures=pictures)]
