"""Runs the steps in order, skipping those whose output is cached, and gathers the result."""

import contextlib
import os
import time
from collections.abc import Callable

from striate.components.core import version_files
from striate.components.core.artifact import Artifact
from striate.components.core.libraries import import_tensorflow
from striate.components.core.observer import History
from striate.components.core.step_result import StepResult
from striate.components.data.dataset import Finding
from striate.components.evaluate.result import RunArtifacts
from striate.components.ingest.corrections import open_findings
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess import unreadable
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.train.cluster import Cluster
from striate.components.train.result import TrainArtifact
from striate.configs.errors import InputError, Pruned, StoreError, StriateError, WorkspaceBusy
from striate.configs.schema import Config
from striate.configs.tasks import TASKS
from striate.pipeline.engine import preflight
from striate.pipeline.engine.console import Console
from striate.pipeline.engine.coordinator import Coordinator
from striate.pipeline.engine.result import Result, StepRecord
from striate.pipeline.engine.step import NAMES, Step
from striate.pipeline.engine.steps import Context, Steps
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking import champions, promotions
from striate.pipeline.tracking.secrets import redact


class _WouldRun(Exception):
    """Ends a dry run at the first step that is not cached."""


class Run:
    """Fills in `result` step by step, so a caller that catches a failure still sees the partial result."""

    def __init__(
        self,
        config: Config,
        result: Result | None = None,
        *,
        until: str | None = None,
        dry_run: bool = False,
        baselines: bool = False,
        notifies: bool = True,
        shows_findings: bool = True,
        parent_run: str | None = None,
        on_history: Callable[[History], None] | None = None,
        make_steps: Callable[[Context], Steps] = Steps,
    ) -> None:
        """`notifies` is false for a run inside another command, such as a sweep's trial, so no webhook is called."""
        if until and until not in NAMES:
            raise InputError(f"{until} is not a step.", f"Use one of {', '.join(NAMES)}.")
        if baselines and not TASKS[config.task].has_baselines:
            tasks = " and ".join(name for name, task in TASKS.items() if task.has_baselines)
            raise InputError(f"There are baselines for {tasks} only, not for {config.task}.", "Leave them out.")
        self.config = config
        self.result = result or Result()
        self.result.name = config.name
        self.dry_run = dry_run
        self.notifies = notifies
        self.wanted = list(NAMES[: NAMES.index(until or "register") + 1])
        if baselines and "preprocess" in self.wanted:
            self.wanted.append("baselines")
        self.console = Console(shows_findings)
        self.workspace = Workspace(config.workspace, config.tracking.uri)
        cluster = None if dry_run else Cluster.from_environment(config.train.strategy)
        self.coordinator = Coordinator(cluster, self.workspace, config) if cluster else None
        self.steps = make_steps(Context(config, self.workspace, self.console, self.coordinator, parent_run, on_history))
        # What has been made so far.
        self.data: IngestArtifact | None = None
        self.records: PreprocessArtifact | None = None
        self.trained: TrainArtifact | None = None
        self.findings: list[Finding] = []

    def execute(self) -> Result:
        if self.coordinator and not self.coordinator.cluster.is_chief:
            self.coordinator.as_worker(self.console)
            self.result.status = "stopped"
            return self.result
        try:
            with contextlib.ExitStack() as held:
                preflight.check_config(self.config)
                if not self.dry_run:
                    held.enter_context(self.workspace.locked())
                if self.coordinator:
                    held.enter_context(self.coordinator.as_chief())
                self._run_steps()
        except _WouldRun:
            self.result.status = "stopped"
        except BaseException as error:
            self._failed(error)
            raise
        if "register" not in self.wanted:
            self.result.status = "stopped"
        if self.result.status == "stopped":
            self._look_up_champion()
        self._notify()
        return self.result

    def _run_steps(self) -> None:
        data = self._ingest()
        if "preprocess" not in self.wanted:
            return
        self._choose(data)
        records = self._preprocess(data)
        if "features" in self.wanted:
            self._run(lambda: self.steps.features(data, records))
        if "train" in self.wanted:
            self._from_train_on(data, records)
        if "baselines" in self.wanted:
            self._baselines(data, records)

    def _ingest(self) -> IngestArtifact:
        self.data = data = self._run(self.steps.ingest)
        self.result.classes = data.result.labels.classes
        self.result.examples = data.result.examples
        self._report(data, data.result.findings)
        if data.result.error:
            raise InputError(data.result.error)
        preflight.check_classes(self.config, data.result.labels.classes)
        return data

    def _choose(self, data: IngestArtifact) -> None:
        will_train = "features" in self.wanted
        self.steps.choose(data, will_train)
        plan = self.steps.plan
        self.result.network = plan.choice.as_json()
        if will_train and self.steps.config != self.config:  # something was left open
            self.console.note(plan.sentence())
            if not self.dry_run:
                self.steps.plans.remember(plan)

    def _preprocess(self, data: IngestArtifact) -> PreprocessArtifact:
        self.records = records = self._run(lambda: self.steps.preprocess(data))
        self.result.examples = records.result.examples
        findings = unreadable.findings(data, records)
        self._report(data, findings)
        unreadable.require_few(findings, records.result.examples, self.config.data.max_unreadable)
        return records

    def _from_train_on(self, data: IngestArtifact, records: PreprocessArtifact) -> None:
        spent = self.result.steps[-1].seconds
        self.trained = trained = self._run(lambda: self.steps.train(data, records, spent))
        if self.steps.tensorboard and not self.dry_run:
            self.result.tensorboard = self.steps.tensorboard.finish(trained.result.history)
        if "export" not in self.wanted:
            return
        exported = self._run(lambda: self.steps.export(data, records, trained))
        if "evaluate" not in self.wanted:
            return
        evaluated = self._run(lambda: self.steps.evaluate(data, records, trained, exported))
        self.result.metrics = evaluated.result.metrics
        self.result.examples = self.result.examples | {"test": evaluated.result.images}
        if left_out := records.result.examples["test"] - evaluated.result.images:
            message = f"Left out {left_out} test images that the model's ancestors learnt from, or copies of those."
            self._report(data, [Finding("learnt_test_images", message)])
        if "register" in self.wanted:
            self._register(RunArtifacts(data, records, trained, exported, evaluated))

    def _register(self, run: RunArtifacts) -> None:
        registered = self._run(lambda: self.steps.register(run, self.findings))
        name = self.config.name
        result = self.result
        version = registered.result.version
        verdict = registered.result.verdict
        status = registered.result.status
        # A cached rejection stays a rejection, or a scheduler's retry would turn it into a success.
        if status == "promoted" and result.steps[-1].cached:
            status = "unchanged"
        result.status = status
        result.run_id = registered.result.run_id
        result.version = version
        result.decision = verdict.sentence(name, version, status)
        result.reasons = [{"kind": check.kind, "message": check.text} for check in verdict.failures]
        if status in ("rejected", "candidate"):
            result.promote_command = promotions.promote_command(name, version, self.workspace)
        result.onnx = str(registered.folder / "model" / version_files.MODEL)
        result.report = str(registered.folder / "report.html")
        result.config = str(registered.folder / "config.yaml")
        result.triton = str(registered.folder / "triton") if self.config.export.triton else None
        result.champion = champions.champion(self.steps.registry, name)

    def _baselines(self, data: IngestArtifact, records: PreprocessArtifact) -> None:
        baselines = self._run(lambda: self.steps.baselines(records))
        if not self.dry_run:
            from striate.pipeline.tracking.baseline_runs import log_baselines

            self.result.baselines = log_baselines(baselines, data, self.steps.registry, self.config.name)

    def _run[ResultType: StepResult](self, describe: Callable[[], Step[ResultType]]) -> Artifact[ResultType]:
        """Finds a step's output in the cache, or builds it. Its time includes working out its key."""
        started = time.monotonic()
        step = describe()
        cache = self.steps.cache
        artifact = cache.find(step.result_type, step.key.digest)
        reason = None
        if artifact is None or not step.is_current(artifact):
            reason = cache.reason(step.name, step.key)
            if self.dry_run:
                self._record(StepRecord(step.name, False, 0.0, reason))
                for later in self.wanted[self.wanted.index(step.name) + 1 :]:
                    self._record(StepRecord(later, False, 0.0, f"if {step.name} changes what it reads"))
                raise _WouldRun
            with self.console.step(step.name, reason):
                if step.uses_tensorflow:
                    import_tensorflow()
                artifact = cache.build(step.result_type, step.key, step.build, step.resumes)
        self._record(StepRecord(step.name, reason is None, round(time.monotonic() - started, 3), reason))
        if not self.dry_run:
            cache.remember(step.name, step.key)
        return artifact

    def _record(self, step: StepRecord) -> None:
        self.result.steps.append(step)
        self.console.finished(step, self.dry_run)

    def _report(self, data: IngestArtifact, findings: list[Finding]) -> None:
        findings = open_findings(findings, data.result.reviewed)
        self.findings += findings
        self.result.findings += [finding.as_json() for finding in findings]
        self.console.findings(findings)

    def _failed(self, error: BaseException) -> None:
        self.result.status = "failed"
        self.result.error = redact(str(error) or type(error).__name__)
        self.result.decision = None
        self.result.promote_command = None
        is_registered = any(step.name == "register" for step in self.result.steps)
        if (tracker := self.steps.tracker) and tracker.run_id and not is_registered:
            self.result.run_id = tracker.run_id
            with contextlib.suppress(StriateError, OSError):
                tracker.deliver()
                tracker.end("pruned" if isinstance(error, Pruned) else "failed", self.result.error)
        if not isinstance(error, StoreError | KeyboardInterrupt):
            self._look_up_champion()
        if not isinstance(error, WorkspaceBusy | KeyboardInterrupt):
            self._notify()

    def _look_up_champion(self) -> None:
        """For a run that did not reach the gate. Store errors are ignored, since the run did not need the store."""
        if self.notifies:
            with contextlib.suppress(StriateError, OSError):
                self.result.champion = champions.champion(self.steps.registry, self.config.name)

    def _notify(self) -> None:
        url = self.config.tracking.webhook or os.environ.get("STRIATE_WEBHOOK")
        is_judged = any(step.name == "register" and not step.cached for step in self.result.steps)
        is_news = self.result.status == "failed" or (is_judged and self.result.status != "unchanged")
        if url and is_news and self.notifies and not self.dry_run:
            from striate.pipeline.tracking.webhook import notify

            if problem := notify(url, self.result):
                self.console.say(problem)
