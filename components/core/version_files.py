"""The files of a registered version. docs/architecture.md describes each."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from striate.configs.errors import InputError

MODEL = "model.onnx"
FLOAT_MODEL = "model.float32.onnx"  # only where MODEL is int8
WEIGHTS = "weights.safetensors"
SEEN = "training_images.txt"
FITTED = "fitted_images.txt"
IMAGES = "images.json"
RESULTS = "test_results.json"
EVALUATION = "evaluation.json"
REQUIRED = (MODEL, WEIGHTS, SEEN, RESULTS, EVALUATION)  # every release has written these


def member_weights(number: int) -> str:
    """The weights file of an ensemble member, counted from 0. Member 0 uses the single-model file name."""
    return f"weights-{number:02}.safetensors" if number else WEIGHTS


def all_weights(folder: Path) -> list[Path]:
    return [folder / WEIGHTS, *sorted(folder.glob("weights-*.safetensors"))]


def weights_beside(model: Path) -> list[Path]:
    """The weights files of an ONNX model that is still in its version's folder."""
    files = all_weights(model.parent)
    if model.name not in (MODEL, FLOAT_MODEL) or not files[0].exists():
        raise InputError(
            f"{model} is not in the folder of a run, with its weights.", "Name it as NAME@alias or NAME/version."
        )
    return files


def damaged(folder: Path) -> list[str]:
    """The required files that are missing, or cannot be parsed."""
    import onnxruntime
    import safetensors

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    parsers: dict[str, Callable[[Path], object]] = {
        ".onnx": lambda path: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]),
        ".safetensors": lambda path: safetensors.safe_open(path, "np"),
        ".json": lambda path: json.loads(path.read_bytes()),
        ".txt": Path.read_text,
    }
    names = []
    for name in REQUIRED:
        try:
            parsers[Path(name).suffix](folder / name)
        except Exception:  # each library has its own exception types
            names.append(name)
    return names


def setup_of(weights: Path) -> dict[str, Any]:
    """The model setup in a weights file's metadata, read without TensorFlow."""
    import safetensors

    with safetensors.safe_open(weights, "np") as file:
        return json.loads(file.metadata()["setup"])


def weights_digest(folder: Path) -> str:
    """Hashes tensor names and values but no metadata, so the digest does not depend on the run or release."""
    import safetensors

    hashed = hashlib.sha256()
    for path in all_weights(folder):
        with safetensors.safe_open(path, "np") as file:
            for name in sorted(file.keys()):
                hashed.update(name.encode() + file.get_tensor(name).tobytes())
    return hashed.hexdigest()[:32]
