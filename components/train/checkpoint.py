"""Checkpoints: all the state needed to resume training, in one file that is replaced atomically.

Random choices and the data's order are functions of the step, so they need no state of their own.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.numpy
import tensorflow as tf

from striate.components.core.observer import History
from striate.components.tasks.learner import Arrays
from striate.components.train import weights
from striate.configs.errors import InputError


@dataclass
class Progress:
    step: int = 0
    total: int | None = None  # unknown until `train.minutes` has been turned into steps
    validations: int = 0
    validation_seconds: float = 0.0
    seconds: float = 0.0
    best_step: int = 0
    best_score: float | None = None
    since_best: int = 0
    history: History = field(default_factory=list)
    recent: list[dict[str, float]] = field(default_factory=list)  # losses not yet averaged into the history


class Checkpoints:
    """Keeps the last two checkpoints, so that a corrupt file loses one interval and not the run."""

    def __init__(self, folder: Path, variables: dict[str, tf.Variable]) -> None:
        self.folder = folder
        self.variables = variables

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("checkpoint-*.safetensors"), reverse=True)

    def save(self, progress: Progress, best: Arrays) -> Path:
        values = weights.snapshot(self.variables) | {f"best/{name}": value for name, value in best.items()}
        unfinished = self.folder / "checkpoint.writing"
        with unfinished.open("wb") as file:
            file.write(safetensors.numpy.save(values, {"progress": json.dumps(asdict(progress))}))
            os.fsync(file.fileno())
        path = unfinished.replace(self.folder / f"checkpoint-{progress.step:09}.safetensors")
        for old in self._newest_first()[2:]:
            old.unlink()
        return path

    def restore(self) -> tuple[Progress, Arrays] | None:
        for path in self._newest_first():
            try:
                values, metadata = weights.read(path)
            except InputError:
                path.unlink()
                continue
            weights.assign(self.variables, {name: values[name] for name in self.variables.keys() & values.keys()})
            best = {name.removeprefix("best/"): value for name, value in values.items() if name.startswith("best/")}
            return Progress(**json.loads(metadata["progress"])), best
        return None

    def remove(self) -> None:
        for path in self.folder.glob("checkpoint*"):
            path.unlink()
