"""What the preprocess step returns."""

from typing import ClassVar

from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult
from striate.components.data.colour import ColourStats
from striate.components.ingest.result import StoredLabels


class PreprocessResult(StepResult):
    step: ClassVar = "preprocess"

    task: str
    labels: StoredLabels  # ingest's, with the measured pixel range, and without the display fields
    encoding: str  # a digest of those
    image_size: int
    shards: dict[str, list[str]]  # file names, by split
    reused_shards: int
    examples: dict[str, int]  # the readable ones, by split
    unreadable: dict[str, str]  # the reason, by example id
    remarks: dict[str, tuple[str, str]]  # a finding's kind and text, by example id
    median_size: list[int]  # width and height of the training images
    colour: ColourStats
    learnt_from: str  # a digest of the training and validation ids


PreprocessArtifact = Artifact[PreprocessResult]
