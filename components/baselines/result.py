"""What the baselines step returns."""

from typing import ClassVar

from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult, StoredModel


class Baseline(StoredModel):
    features: str  # the name of the frozen backbone
    head: str
    image_size: int
    examples: int
    seconds: float  # to fit the head
    accuracy: float
    macro_f1: float


class BaselinesResult(StepResult):
    step: ClassVar = "baselines"

    baselines: list[Baseline]
    is_complete: bool  # false if some weights could not be downloaded


BaselinesArtifact = Artifact[BaselinesResult]
