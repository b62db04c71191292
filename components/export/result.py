"""What the export step returns."""

from typing import ClassVar

from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult


class ExportResult(StepResult):
    step: ClassVar = "export"

    megabytes: float
    int8: str | None = None  # whether int8 was kept and why; None if it was not tried


ExportArtifact = Artifact[ExportResult]
