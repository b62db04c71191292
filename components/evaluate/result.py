"""What the evaluate step returns, and a run's artifacts up to that step."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field

from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult
from striate.components.export.result import ExportArtifact
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.train.result import TrainArtifact

SECTIONS = "sections.json"  # the task's part of the report


class EvaluationResult(StepResult):
    step: ClassVar = "evaluate"

    metrics: dict[str, float]
    by_class: dict[str, dict[str, int | float]]
    metadata: dict[str, str]  # for the registered ONNX file, such as a threshold
    images: int
    main_metric: str
    direction: int  # the sign of an improvement in it
    class_metric: str
    interval: list[float]  # the main metric's 95% bootstrap interval
    baseline_score: float = Field(alias="trivial")  # the main metric of a predictor that ignores the image
    latency_ms: float


EvaluationArtifact = Artifact[EvaluationResult]


@dataclass(frozen=True)
class RunArtifacts:
    data: IngestArtifact
    records: PreprocessArtifact
    trained: TrainArtifact
    exported: ExportArtifact
    evaluated: EvaluationArtifact
