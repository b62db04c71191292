"""What a run reports."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class StepResult:
    name: str
    cached: bool
    seconds: float
    reason: str | None = None  # why it ran


@dataclass
class Result:
    status: str = "failed"  # or promoted, rejected, unchanged; `stopped` after --until, or on a worker
    name: str | None = None
    run_id: str | None = None
    version: int | None = None
    onnx: str | None = None
    report: str | None = None
    config: str | None = None
    triton: str | None = None
    classes: list[str] = field(default_factory=list)
    examples: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    steps: list[StepResult] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why the gate rejected it
    findings: list[dict[str, Any]] = field(default_factory=list)
    baselines: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
