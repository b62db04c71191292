"""Static int8 quantisation, kept only where it is measurably faster and as good on validation data."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from striate.components.core import version_files
from striate.components.core.artifact import Artifact, Facts
from striate.components.data import images
from striate.components.data.dataset import Example, Labels
from striate.components.data.lineage import Lineage, readable
from striate.components.data.rasters import PixelFormat
from striate.components.evaluate import step as evaluate
from striate.components.inference.model_file import ModelFile

CALIBRATION_IMAGES = 48
VALIDATION_IMAGES = 1000
MIN_SPEED_UP = 1.15
CONFIDENCE = 0.8


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, examples: list[Example], inputs: list[str], pixels: PixelFormat) -> None:
        photos = (images.read(*example.views, side=1024, pixels=pixels) for example in examples)
        self.feeds: Iterator[dict] = (dict(zip(inputs, photo.batches(), strict=True)) for photo in photos)

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def quantise(tolerance: float, data: Artifact, records: Artifact, trained: Artifact, out: Path) -> Facts:
    """If int8 earns its place it becomes model.onnx, and the float file stays beside it."""
    path = out / version_files.MODEL
    labels = Labels(**data.facts["labels"])
    examples = Lineage.of_folder(trained.folder).held_out(data, records, "val")[:VALIDATION_IMAGES]
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        small = Path(scratch, "int8.onnx")
        write_int8(path, small, readable(data, records, "train")[:CALIBRATION_IMAGES])
        # In turns, so that a busy moment slows both alike.
        scorers = [evaluate.open_scorer(file, threads=1) for file in (path, small)]
        before, after = np.min(
            [[evaluate.latency(scorer, examples[:3]) for scorer in scorers] for _ in range(3)], axis=0
        )
        text = f"int8 is {before / after:.2f} times as fast"
        if before / after < MIN_SPEED_UP:
            return {"kept": False, "text": f"{text} on this machine, which is not worth having."}
        floats, integers = (evaluate.evaluate_all(scorer, examples, labels) for scorer in scorers)
        change, changes = evaluate.paired_change(scorers[0], integers, floats, labels)
        is_kept = bool(np.quantile(scorers[0].direction * changes, 1 - CONFIDENCE) >= -tolerance)
        if is_kept:
            path.rename(out / version_files.FLOAT_MODEL)
            shutil.move(small, path)
    outcome = (
        "It is the file that was scored and is served."
        if is_kept
        else f"It may lose more than {tolerance:g}, so it was dropped."
    )
    return {
        "kept": is_kept,
        "text": f"{text}, and changes {scorers[0].main_metric} by {change:+.3f} on validation images. {outcome}",
    }


def write_int8(source: Path, target: Path, examples: list[Example]) -> None:
    """Only convolutions and what lies between them are quantised; resizing, box arithmetic and outputs stay float."""
    model = onnx.load(source)
    inside: set[str] = set()
    names = []
    for node in model.graph.node:
        is_between = node.op_type in ("Relu", "Add", "MaxPool") and set(node.input) <= inside
        if is_between or (node.op_type == "Conv" and not any(part in node.name for part in (".logits", ".answer"))):
            inside.update(node.output)
            names.append(node.name)
    quantization.quantize_static(
        source,
        target,
        Calibration(examples, [tensor.name for tensor in model.graph.input], ModelFile(source).pixels),
        op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
        nodes_to_quantize=names,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # without VNNI, 8-bit weights overflow; the file must be right on any processor
    )
