"""What the ingest step returns."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from striate.components import tasks
from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult
from striate.components.data.dataset import Finding
from striate.components.data.labels import Labels


def _task_labels(value: Any, info: ValidationInfo) -> Labels:
    if isinstance(value, Labels):
        return value
    task = info.data.get("task")
    return (tasks.labels_type(task) if task else Labels).from_json(value)


# In a model that has the field `task` before it, this is read as that task's own subclass.
StoredLabels = Annotated[Labels, PlainValidator(_task_labels), PlainSerializer(lambda labels: labels.as_json())]


class IngestResult(StepResult):
    """Fields with a default are absent from what releases up to 0.3.0 stored."""

    step: ClassVar = "ingest"

    task: str
    labels: StoredLabels
    examples: dict[str, int]  # by split
    images_by_class: dict[str, int]  # in the training split
    findings: list[Finding]
    error: str | None = Field(alias="obstacle")  # why the data cannot be trained on; `check` still describes it
    owns_files: bool  # the images lie in the artifact itself, as the built-in samples do
    fingerprint: str  # of the classes, and of each example's id and split
    test_listing: str  # a digest of the test examples, with their paths
    copy_groups: str | None = None  # a digest of which images are copies of which
    layout: str = ""
    choices: list[str] = []  # what was guessed
    reviewed: dict[str, str] = {}  # the action of `data.corrections` for each path
    has_deep_images: bool = False  # 16-bit or float

    @property
    def is_sample(self) -> bool:
        return any(finding.kind == "sample" for finding in self.findings)


IngestArtifact = Artifact[IngestResult]
