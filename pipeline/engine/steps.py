"""What each step depends on, and how it is called. A component is imported only when it has to run."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from striate.components import tasks
from striate.components.core import version_files
from striate.components.core.artifact import Artifact, Facts, digest
from striate.components.data.dataset import Finding, Labels, read_examples
from striate.components.data.lineage import Lineage, readable
from striate.components.gate.verdict import Status, Verdict
from striate.components.ingest import sources
from striate.components.ingest.corrections import open_findings
from striate.components.ingest.step import ingest, is_current
from striate.components.preprocess import unreadable
from striate.configs.errors import InputError
from striate.configs.schema import Config, dotted
from striate.models.backbones import entry_for
from striate.pipeline.engine import preflight
from striate.pipeline.engine.console import Console
from striate.pipeline.engine.coordinator import Coordinator
from striate.pipeline.engine.result import Result
from striate.pipeline.engine.starting_weights import StartingWeights
from striate.pipeline.store import remote, split_memory, user_code
from striate.pipeline.store.cache import Cache, CacheKey
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking import champions, promotions
from striate.pipeline.tracking.registry import Registry
from striate.pipeline.tracking.tracker import Tracker, public_settings

NAMES = ("ingest", "preprocess", "train", "export", "evaluate", "register")
# Settings that cannot change the output of the step whose section they are in.
UNKEYED = {"data.image_size", "data.max_unreadable", "train.checkpoint_seconds", "train.stall_seconds", "export.triton"}


@dataclass(frozen=True)
class Step:
    cache_key: CacheKey
    build: Callable[[Path], Facts]
    publish: Callable[[Artifact], None] = lambda _: None  # puts its facts in the result
    is_current: Callable[[Artifact], bool] = lambda _: True  # a check beyond the key
    resumes: bool = False
    uses_tensorflow: bool = False


class Steps:
    def __init__(self, config: Config, workspace: Workspace, console: Console, result: Result) -> None:
        self.config = config
        self.workspace = workspace
        self.console = console
        self.result = result
        self.registry = Registry(workspace)
        self.done: dict[str, Artifact] = {}
        self.findings: list[Finding] = []
        self.tracker: Tracker | None = None
        self.coordinator: Coordinator | None = None
        self.parent_run: str | None = None
        self.watch: Callable[[list[dict[str, float]]], None] = lambda _: None  # sees the history as it grows

    @functools.cached_property
    def cache(self) -> Cache:
        return Cache(self.workspace, self.config.name)

    def ingest(self) -> Step:
        data, self._origins = remote.download(self.config.data, self.workspace.root / "mirror")
        now = self._ingredients(
            "components.ingest.step", "data", ["task", "data"], {"the data": sources.fingerprint(data)}
        )

        def build(out: Path) -> Facts:
            earlier = self.cache.earlier("ingest", now)
            previous = self.cache.last("ingest")
            with split_memory.image_history(self.workspace) as history:
                if not (previous or self.workspace.owns_store):
                    split_memory.adopt_champions_splits(history, self.registry, self.config.name, self.console)
                return ingest(self.config.task, data, out, earlier, history, previous)

        def publish(found: Artifact) -> None:
            self.result.classes = found.facts["labels"]["classes"]
            self.result.examples = found.facts["examples"]
            self._report([Finding(**finding) for finding in found.facts["findings"]])
            if found.facts["obstacle"]:
                raise InputError(found.facts["obstacle"])
            preflight.check_classes(self.config, self.result.classes)

        return Step(now, build, publish, is_current=is_current, uses_tensorflow=bool(data.tfds))

    def preprocess(self) -> Step:
        config = self.config
        data = self.done["ingest"]
        keys = ["task", "preprocess.shard_size", "data.image_size"]
        inputs = {"the examples": data.facts["fingerprint"]}
        now = self._preprocessing = self._ingredients("components.preprocess.step", "data", keys, inputs)

        def build(out: Path) -> Facts:
            from striate.components.preprocess.step import preprocess

            earlier = self.cache.earlier("preprocess", now)
            return preprocess(
                config.preprocess, config.data.image_size, data, out, earlier, self.console, self._origins
            )

        def publish(records: Artifact) -> None:
            self.result.examples = records.facts["examples"]
            self._report(found := unreadable.findings(data, records))
            unreadable.require_few(found, records.facts["examples"], config.data.max_unreadable)

        return Step(now, build, publish)

    def train(self) -> Step:
        config = self.config
        data = self.done["ingest"]
        records = self.done["preprocess"]
        learnt_from = [self._preprocessing.method, records.facts["encoding"], records.facts["learnt_from"]]
        inputs = {"the training data": digest(learnt_from), **user_code.hashes(config.model.backbone)}
        inputs |= user_code.initial_weights(config.model.backbone)
        start = StartingWeights(config, self.registry)
        inputs |= start.identity
        keys = ["seed", "model", "augment", "train"]
        now = self._ingredients("components.train.step", "training", keys, inputs, ["striate.components.data.lineage"])
        tracker = self._track(now)

        def name_of(example_id: str) -> str:
            return next(example.path for example in read_examples(data) if example.id == example_id)

        def on_curves(history: list[dict[str, float]]) -> None:
            tracker.history = history
            self.watch(history)

        def build(out: Path) -> Facts:
            from striate.components.train.step import train

            sections = (config.model, config.augment, config.train, config.seed)
            weights = start.file(self.console)
            learnt = self._lineage(weights, out)
            learnt.held_out(data, records, "test")  # if none is left, say so before training
            excluded_val_ids = {example.id for example in readable(data, records, "val")}
            excluded_val_ids -= {example.id for example in learnt.held_out(data, records, "val")}
            self.console.on_curves = on_curves
            self.console.on_checkpoint = self.cache.keep
            with tracker.live(self.console):
                if self.coordinator:
                    self.coordinator.start(records.key, excluded_val_ids)
                facts = train(*sections, records, out, weights, self.console, name_of, excluded_val_ids)
            learnt.embed(out / version_files.WEIGHTS)
            return facts | {"weights": version_files.weights_digest(out)}

        return Step(now, build, resumes=True, uses_tensorflow=True)

    def export(self) -> Step:
        data, records, trained = (self.done[name] for name in ("ingest", "preprocess", "train"))
        settings = self.config.export
        labels = data.facts["labels"]
        tries_int8 = entry_for(self.config.model.backbone).quantises if settings.int8 is None else settings.int8
        inputs = {"the trained model": digest([trained.key, trained.facts["weights"]]), "the labels": digest(labels)}
        more = (
            ["striate.components.export.quantise", tasks.module_name(self.config.task, "evaluation")]
            if tries_int8
            else []
        )
        now = self._ingredients("components.export.step", "training", ["export"], inputs, more)

        def build(out: Path) -> Facts:
            from striate.components.export.step import export

            export(settings, Labels(**labels), trained, records, out)
            int8 = None
            if tries_int8:
                from striate.components.export.quantise import quantise

                self.console.note((int8 := quantise(settings.int8_tolerance, data, records, trained, out))["text"])
            return {"int8": int8, "megabytes": (out / version_files.MODEL).stat().st_size / 1e6}

        return Step(now, build, uses_tensorflow=True)

    def evaluate(self) -> Step:
        data, records, trained, exported = (self.done[name] for name in ("ingest", "preprocess", "train", "export"))
        test_images = digest([data.facts["test_listing"], data.facts["copy_groups"]])
        inputs = {"the ONNX file": exported.key, "the test images": test_images}

        def build(out: Path) -> Facts:
            from striate.components.evaluate.step import evaluate

            return evaluate(data, records, trained, exported, out, self.console)

        def publish(evaluation: Artifact) -> None:
            self.result.metrics = evaluation.facts["metrics"]
            self.result.examples = self.result.examples | {"test": evaluation.facts["images"]}
            if learnt := records.facts["examples"]["test"] - evaluation.facts["images"]:
                message = f"Left out {learnt} test images that the model's ancestors learnt from, or copies of those."
                self._report([Finding("learnt_test_images", message)])

        return Step(self._ingredients("components.evaluate.step", "evaluation", [], inputs), build, publish)

    def register(self) -> Step:
        name = self.config.name
        result = self.result
        inputs = {
            "the evaluation": self.done["evaluate"].key,
            "the data": digest([self.done["ingest"].facts["fingerprint"], result.findings]),
            "the MLflow store": self.registry.store_key,
        }

        def build(out: Path) -> Facts:
            from striate.pipeline.tracking.register import register

            assert self.tracker
            return register(self.done, self.findings, self.tracker, out, self.console)

        def publish(registered: Artifact) -> None:
            facts = registered.facts
            folder = registered.folder
            verdict = Verdict.from_json(facts["verdict"])
            version = facts["version"]
            status: Status = facts["status"]
            # A rejection stands when repeated, or a scheduler's retry would turn it into a success.
            if status == "promoted" and result.steps[-1].cached:
                status = "unchanged"
            result.status = status
            result.run_id = facts["run_id"]
            result.version = version
            result.decision = verdict.sentence(name, version, status)
            result.reasons = [{"kind": check.kind, "message": check.text} for check in verdict.failures]
            if status in ("rejected", "candidate"):
                result.promote_command = promotions.promote_command(name, version, self.workspace)
            result.onnx = str(folder / "model" / version_files.MODEL)
            result.report = str(folder / "report.html")
            result.config = str(folder / "config.yaml")
            result.triton = str(folder / "triton") if self.config.export.triton else None
            result.champion = champions.champion(self.registry, name)

        def is_current(registered: Artifact) -> bool:
            """A verdict holds until the champion that it names changes."""
            facts = registered.facts
            now = champions.summary(self.registry, name)
            return (
                facts["identity"] in now.identities
                and (facts["champion"], facts["moves"]) == (now.champion, now.moves)
                and (facts["status"] != "candidate" or now.candidate == facts["version"])
            )

        now = self._ingredients("pipeline.tracking.register", "evaluation", ["name", "gate", "export.triton"], inputs)
        return Step(now, build, publish, is_current=is_current)

    def baselines(self) -> Step:
        data = self.done["ingest"]
        records = self.done["preprocess"]
        seed = self.config.seed
        modules = ["striate.components.baselines.step", tasks.module_name(self.config.task, "training")]
        modules += [entry_for(name).module for name in ("pixels", "mobilenet_v3")]

        def build(out: Path) -> Facts:
            from striate.components.baselines.step import baselines

            return baselines(records, seed, self.console)

        def publish(found: Artifact) -> None:
            from striate.pipeline.tracking.baseline_runs import log_baselines

            self.result.baselines = log_baselines(found, data, self.registry, self.config.name)

        now = CacheKey.of(modules, {"seed": seed}, {"the records": records.key})
        return Step(now, build, publish, is_current=lambda found: found.facts["is_complete"], uses_tensorflow=True)

    def _track(self, training: CacheKey) -> Tracker:
        config = self.config
        data = self.done["ingest"]
        identity = digest(
            [training.key, data.facts["fingerprint"], config.export.model_dump(), config.gate.model_dump()]
        )
        self.tracker = Tracker(self.registry, config, identity, data, self.parent_run)
        return self.tracker

    def _lineage(self, weights: Path | None, out: Path) -> Lineage:
        """Records in `out` what the model will have learnt from, before it learns anything.

        What is there already stays: a checkpoint may have started from a champion that has since been replaced.
        """
        learnt = Lineage.of_folder(out) | Lineage.of_data(self.done["ingest"])
        if weights:
            learnt |= Lineage.of_weights(weights)
        learnt.write(out)
        for name in (version_files.SEEN, version_files.FITTED):
            self.cache.keep(out / name)
        return learnt

    def _ingredients(
        self, module: str, part: str, keys: list[str], inputs: dict[str, str], more: list[str] | None = None
    ) -> CacheKey:
        """`keys` are sections or single settings, and `part` is the task's module that the step calls."""
        modules = [f"striate.{module}", tasks.module_name(self.config.task, part), *(more or [])]
        if part == "training":
            modules.append(entry_for(self.config.model.backbone).module)
        settings = {
            key: value
            for key, value in dotted(public_settings(self.config)).items()
            if key in keys or (key.partition(".")[0] in keys and key not in UNKEYED)
        }
        return CacheKey.of(modules, settings, inputs)

    def _report(self, findings: list[Finding]) -> None:
        findings = open_findings(findings, self.done["ingest"].facts["reviewed"])
        self.findings += findings
        self.result.findings += [finding.as_fact() for finding in findings]
        self.console.findings(findings)
