"""Runs the steps in order, skipping those whose output is already there."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from striate.components import sources, tasks, unreadable
from striate.components.artifact import Artifact, Facts, digest, read_json, write_json
from striate.components.dataset import Finding, Labels, read_examples
from striate.components.files import stamp
from striate.configs.errors import InputError, StriateError
from striate.configs.loader import load_config
from striate.configs.schema import Config, dotted
from striate.models.backbones import BACKBONES
from striate.pipeline import preflight
from striate.pipeline.cache import Cache, Ingredients
from striate.pipeline.console import Console, import_tensorflow_quietly
from striate.pipeline.registry import Registry
from striate.pipeline.result import Result, StepResult
from striate.pipeline.secrets import redacted
from striate.pipeline.tracking import Tracker, public_settings
from striate.pipeline.workspace import Workspace

STEPS = ("ingest", "preprocess", "train", "export", "evaluate", "register")
# Settings that cannot change the output of the step whose section they are in.
UNKEYED = {"data.image_size", "data.max_unreadable", "train.checkpoint_seconds", "train.stall_seconds"}


def run(config: str | Path | Config, *overrides: str, until: str | None = None, dry_run: bool = False) -> Result:
    """Takes a recipe's name, a YAML file or a Config through the pipeline. Bad input raises StriateError."""
    config = config if isinstance(config, Config) else load_config(config, overrides)
    return Run(config, Console(), Result(), until, dry_run).execute()


class Stop(Exception):
    """The run has gone as far as it was asked to."""


class Run:
    """Each step's method names its ingredients, and imports its component only if it has to run."""

    def __init__(
        self, config: Config, console: Console, result: Result, until: str | None = None, dry_run: bool = False
    ) -> None:
        if until and until not in STEPS:
            raise InputError(f"{until} is not a step.", f"Use one of {', '.join(STEPS)}.")
        preflight.check_config(config)
        self.config, self.console, self.result, self.until, self.dry_run = config, console, result, until, dry_run
        self.workspace = Workspace(config.workspace, config.tracking.uri)
        self.registry, self.tracker = Registry(self.workspace), None
        self.done: dict[str, Artifact] = {}
        self.findings: list[Finding] = []
        result.name = config.name

    def execute(self) -> Result:
        with contextlib.nullcontext() if self.dry_run else self.workspace.locked():
            self.cache = Cache(self.workspace, self.config.name)
            try:
                for step in STEPS:
                    getattr(self, step)()
                    if step == self.until != STEPS[-1]:
                        raise Stop
            except Stop:
                self.result.status = "stopped"
            except BaseException as error:
                self.result.error = redacted(str(error) or type(error).__name__)
                if self.tracker and self.tracker.run_id:
                    self.result.run_id = self.tracker.run_id
                    with contextlib.suppress(StriateError):
                        self.tracker.end("failed", self.result.error)
                raise
        return self.result

    def ingest(self) -> None:
        from striate.components.ingest import ingest, is_current

        now = self._ingredients(
            "ingest", "reading", ["task", "data"], {"the data": sources.fingerprint(self.config.data)}
        )
        data = self._step(
            "ingest",
            now,
            lambda out: ingest(self.config.task, self.config.data, out, self.cache.earlier("ingest", now)),
            is_current,
        )
        self.result.classes, self.result.examples = data.facts["labels"]["classes"], data.facts["examples"]
        self._report([Finding(**finding) for finding in data.facts["findings"]])
        preflight.check_classes(self.config, self.result.classes)

    def preprocess(self) -> None:
        config, data = self.config, self.done["ingest"]
        keys = ["task", "preprocess", "data.image_size"]
        now = self._preprocessing = self._ingredients(
            "preprocess", "reading", keys, {"the examples": data.facts["fingerprint"]}
        )

        def build(out: Path) -> Facts:
            from striate.components.preprocess import preprocess

            earlier = self.cache.earlier("preprocess", now)
            return preprocess(config.preprocess, config.data.image_size, data, out, earlier, self.console)

        records = self._step("preprocess", now, build)
        self.result.examples = records.facts["examples"]
        self._report(unreadable.review(data, records, config.data.max_unreadable))

    def train(self) -> None:
        config, data, records = self.config, self.done["ingest"], self.done["preprocess"]
        inputs = {
            "the training data": digest(
                [self._preprocessing.method, records.facts["encoding"], records.facts["learnt_from"]]
            )
        }
        if preflight.is_file(config.model.weights):
            inputs["the weights file"] = digest(Path(config.model.weights).read_bytes())
        now = self._ingredients("train", "learning", ["seed", "model", "augment", "train"], inputs)
        identity = digest([now.key, data.facts["fingerprint"], config.gate.model_dump()])
        tracker = self.tracker = Tracker(self.registry, config, identity, data)

        def name_of(example_id: str) -> str:
            return next(example.path for example in read_examples(data) if example.id == example_id)

        def build(out: Path) -> Facts:
            from striate.components.train import train

            weights = self._weights_file()
            with tracker.live(self.console):
                self.console.on_curves = lambda history: setattr(tracker, "history", history)
                return train(
                    config.model,
                    config.augment,
                    config.train,
                    config.seed,
                    records,
                    out,
                    weights,
                    self.console,
                    name_of,
                )

        self._step("train", now, build, resumes=True)

    def export(self) -> None:
        trained, labels = self.done["train"], self.done["ingest"].facts["labels"]
        now = self._ingredients(
            "export", "learning", [], {"the trained model": trained.key, "the labels": digest(labels)}
        )

        def build(out: Path) -> Facts:
            from striate.components.export import export

            return export(Labels(**labels), trained, self.done["preprocess"], out)

        self._step("export", now, build)

    def evaluate(self) -> None:
        data, exported = self.done["ingest"], self.done["export"]
        now = self._ingredients(
            "evaluate", "scoring", [], {"the ONNX file": exported.key, "the test images": data.facts["test_listing"]}
        )

        def build(out: Path) -> Facts:
            from striate.components.evaluate import evaluate

            return evaluate(data, self.done["preprocess"], exported, out, self.console)

        self.result.metrics = self._step("evaluate", now, build).facts["metrics"]

    def register(self) -> None:
        inputs = {
            "the evaluation": self.done["evaluate"].key,
            "the findings": digest([*map(Finding.as_fact, self.findings)]),
        }
        inputs["the data"] = self.done["ingest"].facts["fingerprint"]
        inputs["the MLflow store"] = digest(redacted(self.workspace.tracking_uri))

        def build(out: Path) -> Facts:
            from striate.pipeline.register import register

            assert self.tracker
            return register(self.done, self.findings, self.tracker, out, self.console)

        now = self._ingredients("register", "scoring", ["name", "gate"], inputs)
        registered, result = self._step("register", now, build, self._is_registered), self.result
        if self.workspace.owns_store and not self.dry_run:
            write_json(self._seen_file(), [registered.key, stamp(str(self.workspace.database))])
        facts = registered.facts
        result.run_id, result.version, result.reasons = facts["run_id"], facts["version"], facts["reasons"]
        result.onnx, result.report = (
            str(registered.folder / "model" / "model.onnx"),
            str(registered.folder / "report.html"),
        )
        result.config = str(registered.folder / "config.yaml")
        # A rejection stands when repeated, or a scheduler's retry would turn it into a success.
        is_new = facts["is_new"] and not result.steps[-1].cached
        result.status = "rejected" if result.reasons else "promoted" if is_new else "unchanged"

    def _is_registered(self, registered: Artifact) -> bool:
        """Asking MLflow takes seconds, so it is not asked while its file is as it was when the version was last seen."""
        seen = self._seen_file()
        if self.workspace.owns_store:
            if not self.workspace.database.exists():
                return False
            if seen.exists() and read_json(seen) == [registered.key, stamp(str(self.workspace.database))]:
                return True
        with self.registry.reachable():
            versions = self.registry.versions(self.config.name)
        return any(version.tags.get("striate.identity") == registered.facts["identity"] for version in versions)

    def _seen_file(self) -> Path:
        return self.workspace.latest / f"{self.config.name}.seen"

    def _weights_file(self) -> Path | None:
        """The key holds an alias, not the version behind it, or every promotion would make the next run train again."""
        weights = self.config.model.weights
        if weights in ("imagenet", "none"):
            return None
        if preflight.is_file(weights):
            return Path(weights)
        version = self.registry.resolve(weights)
        self.console.note(f"Starting from {version.name}/{version.version}.")
        return self.registry.folder(version) / "weights.safetensors"

    def _ingredients(self, step: str, part: str, keys: list[str], inputs: dict[str, str]) -> Ingredients:
        """`keys` are sections or single settings, and `part` is the task's module that the step calls."""
        modules = [
            f"striate.{'pipeline' if step == 'register' else 'components'}.{step}",
            tasks.module_name(self.config.task, part),
        ]
        if part == "learning":
            modules.append(BACKBONES[self.config.model.backbone].module)
        settings: dict[str, Any] = {
            key: value
            for key, value in dotted(public_settings(self.config)).items()
            if key in keys or (key.partition(".")[0] in keys and key not in UNKEYED)
        }
        return Ingredients.of(modules, settings, inputs)

    def _step(
        self,
        step: str,
        now: Ingredients,
        build: Callable[[Path], Facts],
        is_current: Callable[[Artifact], bool] = lambda _: True,
        resumes: bool = False,
    ) -> Artifact:
        started, artifact, reason = time.monotonic(), self.cache.find(step, now.key), None
        if artifact is None or not is_current(artifact):
            reason = self.cache.reason(step, now)
            if self.dry_run:
                for later in STEPS[STEPS.index(step) :]:
                    self._record(
                        StepResult(later, False, 0.0, reason if later == step else f"if {step} changes its input")
                    )
                raise Stop
            with self.console.step(step, reason):
                if "tensorflow" in now.libraries or (step == "ingest" and self.config.data.tfds):
                    import_tensorflow_quietly()
                artifact = self.cache.build(step, now, build, resumes)
        if not self.dry_run:
            self.cache.remember(step, now)
        self._record(StepResult(step, reason is None, round(time.monotonic() - started, 3), reason))
        self.done[step] = artifact
        return artifact

    def _record(self, step: StepResult) -> None:
        self.result.steps.append(step)
        self.console.finished(step, self.dry_run)

    def _report(self, findings: list[Finding]) -> None:
        self.findings += findings
        self.result.findings += [finding.as_fact() for finding in findings]
        self.console.findings(findings)
