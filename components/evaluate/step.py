"""The evaluate step: score the ONNX file, fed the original test images."""

import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from striate.components import tasks
from striate.components.core import version_files
from striate.components.core.artifact import Artifact, Facts, write_json
from striate.components.core.observer import SILENT, Observer
from striate.components.data.dataset import Example, Labels
from striate.components.data.lineage import Lineage
from striate.components.inference import model_file
from striate.components.tasks.scorer import Row, Scorer

RESAMPLES = 1000
TIMED_IMAGES = 9


def evaluate(
    data: Artifact, records: Artifact, trained: Artifact, exported: Artifact, out: Path, observer: Observer = SILENT
) -> Facts:
    labels = Labels(**data.facts["labels"])
    learnt = Lineage.of_folder(trained.folder)
    examples = learnt.held_out(data, records, "test")
    scorer = open_scorer(exported.folder / version_files.MODEL, threads=1)
    scorer.calibrate(learnt.held_out(data, records, "val"), labels)
    rows = evaluate_all(scorer, examples, labels, observer)
    write_json(out / version_files.RESULTS, rows)
    write_json(out / "sections.json", [asdict(section) for section in scorer.sections(rows, examples, labels)])
    return {
        **asdict(scorer.scores(rows, labels)),
        "images": len(rows),
        "main_metric": scorer.main_metric,
        "direction": scorer.direction,
        "class_metric": scorer.class_metric,
        "interval": np.quantile(bootstrap(scorer.resampler(rows, labels), len(rows)), [0.025, 0.975]).tolist(),
        "trivial": scorer.baseline_score(rows, labels),
        "latency_ms": latency(open_scorer(scorer.model.path), examples),
    }


def open_scorer(path: Path, threads: int = 0) -> Scorer:
    model = model_file.ModelFile(path, threads)
    return tasks.scorer_type(model.task)(model)


def evaluate_all(scorer: Scorer, examples: list[Example], labels: Labels, observer: Observer = SILENT) -> list[Row]:
    rows = []
    for row in scorer.evaluate_images(examples, labels):
        rows.append(row)
        observer.progress(len(rows), len(examples), "test images")
    return rows


def bootstrap(metric: Callable[[np.ndarray], float], size: int) -> np.ndarray:
    """A metric on resampled test sets of `size` images."""
    random = np.random.default_rng(0)
    draws = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    return np.array([metric(counts) for counts in draws])


def paired_change(scorer: Scorer, rows: list[Row], before: list[Row], labels: Labels) -> tuple[float, np.ndarray]:
    """How the main metric changes between two judgements of the same images, and that change on resampled ones."""
    now, then = (scorer.resampler(judged, labels) for judged in (rows, before))

    def change(counts: np.ndarray) -> float:
        return now(counts) - then(counts)

    return change(np.ones(len(rows))), bootstrap(change, len(rows))


def latency(scorer: Scorer, examples: list[Example]) -> float:
    """The median time of one decoded image through the model, in milliseconds."""
    seconds: list[float] = []
    for example in examples[:TIMED_IMAGES]:
        photo = scorer.read(*example.views)
        before = time.perf_counter()
        scorer.predict(photo)
        seconds.append(time.perf_counter() - before)
        if sum(seconds) > 3:
            break
    return 1000 * statistics.median(seconds)
