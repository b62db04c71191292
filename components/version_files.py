"""The files of a registered version. docs/architecture.md describes each."""

import json
from pathlib import Path
from typing import Any

MODEL = "model.onnx"
FLOAT_MODEL = "model.float32.onnx"  # only where MODEL is int8
WEIGHTS = "weights.safetensors"
SEEN = "training_images.txt"
RESULTS = "test_results.json"
EVALUATION = "evaluation.json"


def member_weights(number: int) -> str:
    """Of an ensemble's members, from 0. The first stands where any other model's weights do."""
    return f"weights-{number:02}.safetensors" if number else WEIGHTS


def all_weights(folder: Path) -> list[Path]:
    return [folder / WEIGHTS, *sorted(folder.glob("weights-*.safetensors"))]


def setup_of(weights: Path) -> dict[str, Any]:
    """What a weights file says of its network, read without TensorFlow."""
    import safetensors

    with safetensors.safe_open(weights, "np") as file:
        return json.loads(file.metadata()["setup"])


def seen(folder: Path) -> set[str]:
    """The content hashes of the images that a model learnt from."""
    return set((folder / SEEN).read_text().split()) if (folder / SEEN).exists() else set()
