"""What a run shows while it works: bars on a terminal, plain lines in a log. All of it goes to standard error."""

import contextlib
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from striate.components.core.observer import Observer
from striate.components.data.dataset import Finding
from striate.pipeline.engine.result import StepRecord
from striate.pipeline.tracking.secrets import redact

LOG_SECONDS = 30
MAX_FINDINGS = 3  # of each kind
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Redacts credentials and replaces control codes, which file and class names could send to the terminal."""
    return CONTROL.sub("?", redact(text)).encode(errors="replace").decode()


class Console(Observer):
    def __init__(self, shows_findings: bool = True) -> None:
        self.shows_findings = shows_findings
        self._bars: Any = None
        self._step = ""
        self._total = 0.0
        self._logged = 0.0

    def say(self, text: str) -> None:
        if self._bars:
            self._bars.console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(printable(text), file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def step(self, name: str, reason: str) -> Iterator[None]:
        self._step = name
        self._total = 0
        self._logged = time.monotonic()
        if not sys.stderr.isatty():
            self.say(f"{name:<11}started: {reason}")
            yield
            return
        from rich import console, progress

        columns = (
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            "{task.fields[detail]}",
        )
        self._bars = progress.Progress(
            f"{name:<10}", *columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4
        )
        self._bars.add_task("", total=None, detail="")
        try:
            with self._bars:
                yield
        finally:
            self._bars = None

    def progress(self, done: float, total: float, detail: str = "") -> None:
        if self._bars:
            if total != self._total:  # a new phase: reset the estimate of the time left
                self._bars.remove_task(self._bars.task_ids[0])
                self._bars.add_task("", total=total or None, completed=done, detail=detail)
            self._bars.update(self._bars.task_ids[0], completed=done, detail=detail)
        elif total and time.monotonic() - self._logged > LOG_SECONDS:
            self.say(f"{self._step:<11}{done:.0f} of {total:.0f}, {detail}")
            self._logged = time.monotonic()
        self._total = total

    def note(self, text: str) -> None:
        self.say(f"{'':<11}{text}")

    def finished(self, step: StepRecord, is_dry: bool) -> None:
        outcome = "cached" if step.cached else f"would run: {step.reason}" if is_dry else f"{step.seconds:.1f} s"
        has_said_why = step.cached or is_dry or not sys.stderr.isatty()
        self.say(f"{step.name:<11}{outcome}{'' if has_said_why else f' ({step.reason})'}")

    def findings(self, findings: list[Finding]) -> None:
        for line in listing(findings, MAX_FINDINGS) if self.shows_findings else ():
            self.note(line)


def listing(findings: list[Finding], most: int) -> list[str]:
    """The first few messages of each kind."""
    counts: Counter[str] = Counter()
    lines = []
    for finding in findings:
        counts[finding.kind] += 1
        if counts[finding.kind] <= most:
            lines.append(finding.message)
    return lines + [
        f"The report lists {count - most} more of the kind {kind}." for kind, count in counts.items() if count > most
    ]
