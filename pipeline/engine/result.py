"""What a run reports."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class StepRecord:
    name: str
    cached: bool
    seconds: float
    reason: str | None = None  # why it ran


@dataclass
class Result:
    status: str = "failed"  # or promoted, candidate, rejected, unchanged; `stopped` after --until, or on a worker
    decision: str | None = None  # what the gate decided and why, in one sentence
    name: str | None = None
    run_id: str | None = None
    version: int | None = None
    champion: dict[str, Any] | None = None  # its `version` and `onnx` when the run ended; None if there is none
    onnx: str | None = None
    report: str | None = None
    config: str | None = None
    tensorboard: str | None = None  # the folder of its logs
    triton: str | None = None
    network: dict[str, Any] | None = None  # its `backbone`, `image_size`, `tile_size`, `tuned_blocks` and `views`
    classes: list[str] = field(default_factory=list)
    examples: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    steps: list[StepRecord] = field(default_factory=list)
    reasons: list[dict[str, str]] = field(default_factory=list)  # each `kind` and `message` of a rejection
    promote_command: str | None = None  # for a rejected model or a candidate
    findings: list[dict[str, Any]] = field(default_factory=list)
    baselines: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
