"""Static int8 quantisation, kept only where it is measurably faster and gives nearly the float model's answers."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from striate.components.core import parallel, version_files
from striate.components.data import images
from striate.components.data.dataset import Example
from striate.components.data.lineage import Lineage, readable
from striate.components.evaluate import measure
from striate.components.export import int8_transformer
from striate.components.export.agreement import compare
from striate.components.inference.model_file import ModelFile
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.tasks.evaluator import open_evaluator
from striate.components.train.result import TrainArtifact

CALIBRATION_IMAGES = 32
COMPARISON_SECONDS = 15  # decides how many images the two files are compared on, within the limits below
COMPARED_IMAGES = (40, 2000)
MIN_SPEED_UP = 1.15
CONFIDENCE = 0.8


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, examples: list[Example], model: ModelFile) -> None:
        photos = (images.read(*x.paths(model.views), side=1024, pixels=model.labels.pixels) for x in examples)
        self.feeds: Iterator[dict] = (dict(zip(model.input_names, photo.batches(), strict=True)) for photo in photos)

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def quantise(
    tolerance: float, data: IngestArtifact, records: PreprocessArtifact, trained: TrainArtifact, out: Path
) -> str:
    """If int8 is kept it becomes model.onnx, and the float file stays beside it. Returns what was decided, and why."""
    path = out / version_files.MODEL
    validation = Lineage.of_folder(trained.folder).held_out(data, records, "val")
    training = sorted(readable(data, records, "train"), key=lambda example: example.id)  # in no order of class
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        int8_path = Path(scratch, "int8.onnx")
        write_int8(path, int8_path, training[-1:])  # one image is enough to learn its speed
        exact, draft = (open_evaluator(file, threads=1) for file in (path, int8_path))
        # The timings alternate, so that a busy moment slows both alike.
        timings = [[measure.latency(one.predictor, training[:1]) for one in (exact, draft)] for _ in range(4)]
        float_ms, int8_ms = np.min(timings, axis=0)
        speed = f"int8 is {float_ms / int8_ms:.2f} times as fast"
        if float_ms / int8_ms < MIN_SPEED_UP:
            return f"{speed} on this machine, which is not worth having."
        write_int8(path, int8_path, training[-CALIBRATION_IMAGES:])
        quantised = open_evaluator(int8_path, threads=1)
        count = int(np.clip(1000 * COMPARISON_SECONDS * parallel.THREADS / (float_ms + int8_ms), *COMPARED_IMAGES))
        validation = sorted(validation, key=lambda example: example.id)[: max(count // 2, count - len(training))]
        comparison = compare(exact, quantised, validation, training[: count - len(validation)], data.result.labels)
        effect = f"{speed}. {comparison.sentence()}"
        if comparison.expected_loss <= tolerance and comparison.best_change(CONFIDENCE) >= -tolerance:
            path.rename(out / version_files.FLOAT_MODEL)
            shutil.move(int8_path, path)
            return f"{effect} It is the file that was scored and is served."
    return f"{effect} It may lose more than {tolerance:g}, so it was dropped."


def write_int8(source: Path, target: Path, examples: list[Example]) -> None:
    model = onnx.load(source)
    calibration = Calibration(examples, ModelFile(source))
    if int8_transformer.has_blocks(model):
        int8_transformer.write_int8(model, target, calibration.feeds)
        return
    # Only convolutions and what lies between them are quantised; resizing, box arithmetic and outputs stay float.
    quantised_outputs: set[str] = set()
    names = []
    for node in model.graph.node:
        is_between = node.op_type in ("Relu", "Add", "MaxPool") and set(node.input) <= quantised_outputs
        if is_between or (node.op_type == "Conv" and not any(part in node.name for part in (".logits", ".answer"))):
            quantised_outputs.update(node.output)
            names.append(node.name)
    quantization.quantize_static(
        source,
        target,
        calibration,
        op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
        nodes_to_quantize=names,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # without VNNI, 8-bit weights overflow; the file must be right on any processor
    )
