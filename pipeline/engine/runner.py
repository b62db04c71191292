"""Runs the steps in order, skipping those whose output is already there."""

import contextlib
import os
import time

from striate.components import tasks
from striate.components.train.cluster import Cluster
from striate.configs.errors import InputError, Pruned, StoreError, StriateError, WorkspaceBusy
from striate.configs.schema import Config
from striate.pipeline.engine import preflight
from striate.pipeline.engine.console import Console, import_tensorflow_quietly
from striate.pipeline.engine.coordinator import Coordinator
from striate.pipeline.engine.result import Result, StepResult
from striate.pipeline.engine.steps import NAMES, Steps
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking import champions
from striate.pipeline.tracking.secrets import redact


class Run:
    """Fills in `result` as it goes, so a caller that catches a failure still sees how far it came."""

    def __init__(
        self, config: Config, result: Result, until: str | None = None, dry_run: bool = False, baselines: bool = False
    ) -> None:
        if until and until not in NAMES:
            raise InputError(f"{until} is not a step.", f"Use one of {', '.join(NAMES)}.")
        self.config = config
        self.result = result
        self.until = until or NAMES[-1]
        self.dry_run = dry_run
        if baselines and not tasks.reading(config.task).HAS_IMAGE_LABELS:
            raise InputError(f"There are baselines for classification only, not for {config.task}.", "Leave them out.")
        self.wanted = [*NAMES[: NAMES.index(self.until) + 1], *["baselines"] * (baselines and until != NAMES[0])]
        self.console = Console()
        self.workspace = Workspace(config.workspace, config.tracking.uri)
        self.steps = Steps(config, self.workspace, self.console, result)
        self.is_part = False  # of another command, such as a sweep, so that nobody is told how it ended
        result.name = config.name

    def execute(self) -> Result:
        cluster = None if self.dry_run else Cluster.from_environment(self.config.train.strategy)
        coordinator = self.steps.coordinator = Coordinator(cluster, self.workspace, self.config) if cluster else None
        if coordinator and not coordinator.cluster.is_chief:
            coordinator.follow(self.console)
            self.result.status = "stopped"
            return self.result
        try:
            with contextlib.ExitStack() as held:
                preflight.check_config(self.config)
                if not self.dry_run:
                    held.enter_context(self.workspace.locked())
                if coordinator:
                    held.enter_context(coordinator.leading())
                self._all_steps()
        except BaseException as error:
            self._failed(error)
            raise
        if self.result.status == "stopped":
            self._look_up_champion()
        self._notify()
        return self.result

    def _all_steps(self) -> None:
        for index, name in enumerate(self.wanted):
            started = time.monotonic()
            step = getattr(self.steps, name)()
            cache = self.steps.cache
            reason = None
            artifact = cache.find(name, step.cache_key.key)
            if artifact is None or not step.is_current(artifact):
                reason = cache.reason(name, step.cache_key)
                if self.dry_run:
                    self._record(StepResult(name, False, 0.0, reason))
                    for later in self.wanted[index + 1 :]:
                        self._record(StepResult(later, False, 0.0, f"if {name} changes what it reads"))
                    self.result.status = "stopped"
                    return
                with self.console.step(name, reason):
                    if step.uses_tensorflow:
                        import_tensorflow_quietly()
                    artifact = cache.build(name, step.cache_key, step.build, step.resumes)
            self._record(StepResult(name, reason is None, round(time.monotonic() - started, 3), reason))
            self.steps.done[name] = artifact
            if not self.dry_run:
                cache.remember(name, step.cache_key)
            if not (self.dry_run and name not in NAMES):
                step.publish(artifact)
        if self.until != NAMES[-1]:
            self.result.status = "stopped"

    def _record(self, step: StepResult) -> None:
        self.result.steps.append(step)
        self.console.finished(step, self.dry_run)

    def _failed(self, error: BaseException) -> None:
        self.result.status = "failed"
        self.result.error = redact(str(error) or type(error).__name__)
        self.result.decision = self.result.promote_command = None
        if (tracker := self.steps.tracker) and tracker.run_id and NAMES[-1] not in self.steps.done:
            self.result.run_id = tracker.run_id
            with contextlib.suppress(StriateError, OSError):
                tracker.deliver()
                tracker.end("pruned" if isinstance(error, Pruned) else "failed", self.result.error)
        if not isinstance(error, StoreError | KeyboardInterrupt):
            self._look_up_champion()
        if not isinstance(error, WorkspaceBusy | KeyboardInterrupt):
            self._notify()

    def _look_up_champion(self) -> None:
        """For a run that did not reach the gate. It did not need the store, so it does not fail for want of it."""
        if not self.is_part:
            with contextlib.suppress(StriateError, OSError):
                self.result.champion = champions.champion(self.steps.registry, self.config.name)

    def _notify(self) -> None:
        url = self.config.tracking.webhook or os.environ.get("STRIATE_WEBHOOK")
        is_judged = any(step.name == NAMES[-1] and not step.cached for step in self.result.steps)
        is_news = self.result.status == "failed" or (is_judged and self.result.status != "unchanged")
        if url and is_news and not (self.is_part or self.dry_run):
            from striate.pipeline.tracking.webhook import notify

            if problem := notify(url, self.result):
                self.console.say(problem)
