"""What the register step returns."""

from typing import ClassVar

from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult
from striate.components.gate.verdict import Status, Verdict


class RegisterResult(StepResult):
    step: ClassVar = "register"

    run_id: str | None
    version: int
    identity: str | None  # the version's tag, by which it is found again
    status: Status
    verdict: Verdict
    # The cached verdict is valid while these two are unchanged.
    champion: int | None
    moves: int  # of the champion's alias


RegisterArtifact = Artifact[RegisterResult]
