"""A registered version's evaluation.json: its test results in brief, and the data that they came from."""

from pathlib import Path
from typing import Self

from pydantic import ConfigDict

from striate.components.core import version_files
from striate.components.core.artifact import read_json
from striate.components.core.step_result import StoredModel
from striate.components.ingest.result import StoredLabels
from striate.components.report.drift import DataProfile
from striate.components.report.page import Section

FORMAT = 1


class StoredCheck(StoredModel):
    kind: str | None = None  # releases up to 0.3.0 stored none
    passed: bool
    text: str


class EvaluationFile(StoredModel):
    """It also holds every field of `EvaluationResult`. Those with a default are absent from some releases' files."""

    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    main_metric: str
    interval: list[float]
    labels: StoredLabels
    data: DataProfile
    drift: Section | None = None
    is_sample: bool | None = None
    diagnosis: list[str] = []
    checks: list[StoredCheck] = []  # of its first verdict
    judged_against: int | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate(read_json(folder / version_files.EVALUATION))
