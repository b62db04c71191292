"""Registered versions as the gate sees them."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnx

from striate.components.core import version_files
from striate.components.core.artifact import digest, read_json
from striate.components.data.dataset import Example, read_examples
from striate.components.data.lineage import Lineage
from striate.components.gate import labelled_images
from striate.components.gate.evaluation_file import EvaluationFile
from striate.components.gate.labelled_images import LabelledImage
from striate.components.ingest.result import IngestArtifact
from striate.components.tasks.evaluator import Row


@dataclass(frozen=True)
class Version:
    """A registered version's files."""

    number: int
    folder: Path

    @functools.cached_property
    def evaluation(self) -> EvaluationFile:
        return EvaluationFile.read(self.folder)

    @property
    def classes(self) -> list[str]:
        return self.evaluation.labels.classes

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage.of_folder(self.folder)

    def labelled_images(self, data: IngestArtifact) -> list[LabelledImage]:
        """Releases up to 0.3.0 recorded only the labels of a classifier's test images. `data` is the current data."""
        if images := labelled_images.of_version(self.folder):
            return images
        return [
            LabelledImage(row["pixel_hash"], "test", None, [row["truth"]])
            for row in self.test_results(list(read_examples(data)))
            if row["pixel_hash"] and isinstance(row.get("truth"), str)
        ]

    def test_results(self, examples: list[Example]) -> list[Row]:
        """The stored rows. Those of releases up to 0.3.0 have no pixel hash, and get it from the current `examples`."""
        rows = read_json(self.folder / version_files.RESULTS)
        return rows if "pixel_hash" in rows[0] else _with_pixel_hashes(rows, examples)


def _with_pixel_hashes(rows: list[Row], examples: list[Example]) -> list[Row]:
    """Matches rows to examples by id (a hash of files and label), then by id under an old label, or else by path."""
    by_id = {example.id: example.pixel_hash for example in examples}
    by_path = {example.path: example.pixel_hash for example in examples}
    old_labels = {row["truth"] for row in rows if row["id"] not in by_id and isinstance(row.get("truth"), str)}
    old_ids = {row["id"] for row in rows}
    for example in examples:
        if example.id not in old_ids:
            by_id |= {digest([example.hashes, label]): example.pixel_hash for label in old_labels}
    pixel_hashes = (by_id.get(row["id"]) or (None if old_labels else by_path.get(row["file"])) for row in rows)
    return [row | {"pixel_hash": pixels} for row, pixels in zip(rows, pixel_hashes, strict=True)]


def graph_digest(model: Path) -> str:
    """Equal for ONNX files that compute the same thing. The converter's names and order differ from run to run."""
    loaded = onnx.load(model)
    constants = [
        hashlib.sha256(onnx.numpy_helper.to_array(one).tobytes()).hexdigest() for one in loaded.graph.initializer
    ]
    described = {entry.key: entry.value for entry in loaded.metadata_props}
    operators = [node.op_type for node in loaded.graph.node]
    return digest([sorted(constants), sorted(operators), [described[key] for key in ("task", "classes", "details")]])
