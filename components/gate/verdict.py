"""The gate's checks and verdict, and their wording."""

from dataclasses import dataclass, field
from typing import Literal, get_args

# What a failed check means. A scheduler reads these, so docs/gate.md lists them.
Kind = Literal[
    "rolled_back",
    "other_task",
    "missing_class",
    "changed_labels",
    "other_data",
    "no_skill",
    "worse",
    "class_collapse",
    "limit",
    "too_little_evidence",
    "below_earlier_champion",
    "not_better",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Status = Literal["promoted", "candidate", "unchanged", "rejected"]


@dataclass(frozen=True)
class Check:
    kind: Kind
    passed: bool
    text: str  # one sentence, printed after a colon


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    champion: int | None  # the version that it was judged against
    merit: str  # why it passes, if it does; worded as a check's text
    is_champion: bool = False  # the champion is this very model
    earlier_champions: list[int] = field(default_factory=list)  # still unbeaten, so later models must match them

    @property
    def failures(self) -> list[Check]:
        """The most severe first."""
        return sorted((check for check in self.checks if not check.passed), key=lambda check: KINDS.index(check.kind))

    def sentence(self, name: str, version: int, status: Status) -> str:
        """What was decided, and why."""
        model = f"{name} version {version}"
        if status == "unchanged":
            return f"Nothing changes: this model is already the champion, {model}."
        if status == "promoted":
            return f"Promoted {model}{f' in place of version {self.champion}' if self.champion else ''}: {self.merit}"
        if status == "candidate":
            return f"Left {model} as the candidate, for a person to promote: {self.merit}"
        stays = f"version {self.champion} stays the champion" if self.champion else "there is no champion"
        same = ", though it is the same model" if self.is_champion else ""
        return f"Rejected {model}, and {stays}{same}: {self.failures[0].text}"
