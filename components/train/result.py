"""What the train step returns."""

from typing import ClassVar

from striate.components.core.artifact import Artifact
from striate.components.core.observer import History
from striate.components.core.step_result import StepResult

SAMPLES = "samples.npz"  # the run's first augmented examples, for the report


class TrainResult(StepResult):
    """An ensemble has only `weights`, `seconds` and `members`."""

    step: ClassVar = "train"

    weights: str  # their digest
    seconds: float
    members: list[str] = []
    history: History = []
    steps: int = 0
    planned_steps: int = 0  # more than `steps` after early stopping
    best_step: int = 0
    epochs: float = 0
    devices: str = ""
    input_wait_seconds: float = 0
    input_rate: float | None = None  # examples a second, from the input pipeline alone
    training_rate: float | None = None  # examples a second, in training


TrainArtifact = Artifact[TrainResult]
