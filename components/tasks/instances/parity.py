"""Compares a detector's ONNX file with Keras. Rounding can reorder near ties, so detections are matched first."""

from pathlib import Path

import numpy as np
import onnx

from striate.components.tasks.learner import Arrays
from striate.models.mask_rcnn.model import MIN_SCORE

SCORE_TOLERANCE = 1e-3
MASK_TOLERANCE = 1e-2
BOX_TOLERANCE = 1e-3  # of the largest coordinate
# Rounding can tip an overlap across an NMS threshold, which changes one detection. Fewer than this must all match.
DETECTIONS_PER_MISMATCH = 50


def unmatched(first: Arrays, second: Arrays) -> tuple[int, int]:
    """How many of the detections in `first` have no equal in `second`, and how many were compared.

    Rounding may drop one whose score ties with the threshold, or with the last that fitted in the output.
    """
    tolerances = {"boxes": BOX_TOLERANCE * max(first["boxes"].max(), 1), "scores": SCORE_TOLERANCE}
    if "masks" in first:
        tolerances["masks"] = MASK_TOLERANCE
    is_above_last = first["scores"] > second["scores"][:, -1:] * (1 + SCORE_TOLERANCE)
    is_at_threshold = np.isclose(first["scores"], MIN_SCORE, rtol=SCORE_TOLERANCE, atol=0)
    compared = np.argwhere(is_above_last & ~is_at_threshold)
    missing = 0
    for image, slot in compared:
        is_equal = second["classes"][image] == first["classes"][image, slot]
        for name, tolerance in tolerances.items():
            difference = np.abs(second[name][image] - first[name][image, slot])
            is_equal &= difference.reshape(len(is_equal), -1).max(1) <= tolerance
        if not is_equal.any():
            missing += 1
    return missing, len(compared)


def write_without_score_threshold(source: Path, target: Path) -> None:
    model = onnx.load(source)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, np.float32), "no_score_threshold"))
    for node in model.graph.node:
        if node.op_type == "NonMaxSuppression":
            node.input[4] = "no_score_threshold"
    onnx.save(model, target)


def compare(expected: Arrays, actual: Arrays) -> str | None:
    """How the two differ, if they do."""
    for first, second, source in ((expected, actual, "Keras"), (actual, expected, "the file")):
        missing, compared = unmatched(first, second)
        if missing > compared // DETECTIONS_PER_MISMATCH:
            return f"{missing} of the {compared} detections from {source} have no match"
    return None
