"""What each step depends on, and how it is called. A component is imported only when it has to run."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from striate.components import tasks
from striate.components.baselines.result import BaselinesResult
from striate.components.core import version_files
from striate.components.core.artifact import digest
from striate.components.core.observer import SILENT, History, Observer
from striate.components.data.dataset import Finding, read_examples
from striate.components.data.lineage import Lineage, readable
from striate.components.evaluate.result import EvaluationResult, RunArtifacts
from striate.components.export.result import ExportArtifact, ExportResult
from striate.components.features.result import FeaturesResult
from striate.components.ingest import sources
from striate.components.ingest.result import IngestArtifact, IngestResult
from striate.components.ingest.step import ingest, is_current
from striate.components.preprocess.result import PreprocessArtifact, PreprocessResult
from striate.components.train.result import TrainArtifact, TrainResult
from striate.configs.schema import Config
from striate.models.backbones import entry_for
from striate.pipeline.engine.console import Console
from striate.pipeline.engine.coordinator import Coordinator
from striate.pipeline.engine.planning import Plan, Plans
from striate.pipeline.engine.starting_weights import StartingWeights
from striate.pipeline.engine.step import Step, cache_key
from striate.pipeline.store import remote, split_memory, user_code
from striate.pipeline.store.cache import Cache, CacheKey
from striate.pipeline.store.features import feature_store
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking import champions
from striate.pipeline.tracking.registry import Registry
from striate.pipeline.tracking.result import RegisterArtifact, RegisterResult
from striate.pipeline.tracking.tensorboard import TensorBoardLog
from striate.pipeline.tracking.tracker import Tracker

NO_FEATURES = Step(FeaturesResult, CacheKey({}, {}, {}, {}), lambda _: FeaturesResult())


@dataclass(frozen=True)
class Context:
    """What the steps of one run share."""

    config: Config
    workspace: Workspace
    console: Console
    coordinator: Coordinator | None = None
    parent_run: str | None = None  # in MLflow
    on_history: Callable[[History], None] | None = None  # sees the curves as they grow; it may raise to stop training


@dataclass
class TrainingObserver(Observer):
    """Forwards training progress to the console, curves to the listeners, and checkpoints to the cache."""

    console: Console
    listeners: list[Callable[[History], None]]
    cache: Cache

    def progress(self, done: float, total: float, detail: str = "") -> None:
        self.console.progress(done, total, detail)

    def note(self, text: str) -> None:
        self.console.note(text)

    def curves(self, history: History) -> None:
        for listener in self.listeners:
            listener(history)

    def checkpoint(self, path: Path) -> None:
        self.cache.keep(path)


class Steps:
    """Each method describes one step, from the artifacts of those before it."""

    plan: Plan  # from `choose` on

    def __init__(self, context: Context) -> None:
        self.context = context
        self.config = context.config
        self.console = context.console
        self.registry = Registry(context.workspace)
        self.tracker: Tracker | None = None  # from `train` on
        self.tensorboard: TensorBoardLog | None = None
        self._origins: dict[str, str] = {}  # the URL behind each local copy of the data

    @functools.cached_property
    def cache(self) -> Cache:
        return Cache(self.context.workspace, self.config.name)

    @functools.cached_property
    def plans(self) -> Plans:
        return Plans(self.context.workspace, self.config.name)

    def ingest(self) -> Step[IngestResult]:
        config = self.config
        workspace = self.context.workspace
        data, self._origins = remote.download(config.data, workspace.root / "mirror")
        modules = ["striate.components.ingest.step", tasks.module_name(config.task, "data")]
        key = cache_key(config, modules, ["task", "data"], {"the data": sources.fingerprint(data)})

        def build(out: Path) -> IngestResult:
            earlier = self.cache.earlier(IngestResult, key)
            previous = self.cache.last(IngestResult)
            with split_memory.image_history(workspace) as history:
                if not (previous or workspace.owns_store):
                    split_memory.adopt_champions_splits(history, self.registry, config.name, self.console)
                return ingest(config.task, data, out, earlier, history, previous)

        return Step(IngestResult, key, build, is_current, uses_tensorflow=bool(data.tfds))

    def choose(self, data: IngestArtifact, will_train: bool) -> None:
        """Settles what the config leaves open. From here on, `config` names the network and its sizes."""
        config = self.config
        if config.model.backbone == "auto" and will_train and (inherited := self._start.backbone()):
            config = config.model_copy(update={"model": config.model.model_copy(update={"backbone": inherited})})
        self.plan = self.plans.for_run(config, data)
        self.config = self.plan.choice.applied_to(config)

    def _preprocess_key(self, data: IngestArtifact) -> CacheKey:
        modules = ["striate.components.preprocess.step", tasks.module_name(self.config.task, "data")]
        keys = ["task", "preprocess.shard_size", "data.image_size", "model.tile_size"]
        return cache_key(self.config, modules, keys, {"the examples": data.result.fingerprint})

    def preprocess(self, data: IngestArtifact) -> Step[PreprocessResult]:
        key = self._preprocess_key(data)

        def build(out: Path) -> PreprocessResult:
            from striate.components.preprocess.step import preprocess

            earlier = self.cache.earlier(PreprocessResult, key)
            choice = self.plan.choice
            settings = self.config.preprocess
            return preprocess(
                settings, choice.image_size, data, out, earlier, self.console, self._origins, choice.tile_size
            )

        return Step(PreprocessResult, key, build)

    @functools.cached_property
    def _start(self) -> StartingWeights:
        return StartingWeights(self.config, self.registry)

    def _learning_inputs(self, data: IngestArtifact, records: PreprocessArtifact) -> dict[str, str]:
        training_data = [self._preprocess_key(data).method, records.result.encoding, records.result.learnt_from]
        return {"the training data": digest(training_data), **self._start.identity}

    def features(self, data: IngestArtifact, records: PreprocessArtifact) -> Step[FeaturesResult]:
        config = self.config
        # Workers compute their own shares as they go. Their strategy must also exist before TensorFlow runs anything.
        is_wanted = entry_for(config.model.backbone).is_transformer and not self.context.coordinator
        if not is_wanted or config.model.weights == "none" or config.augment.views == 0:
            return NO_FEATURES
        modules = ["striate.components.features.step", *self._network_modules()]
        keys = ["model", "augment", "features", "train.precision", "train.minutes", "train.val_examples"]
        key = cache_key(config, modules, keys, self._learning_inputs(data, records))

        def build(out: Path) -> FeaturesResult:
            from striate.components.features.step import features
            from striate.components.train.build import setup_for

            setup = setup_for(config, records.result)
            store = feature_store(self.context.workspace, config)
            result = features(setup, records, store, out, self._start.file(SILENT), self.console)
            if result.computed or result.reused or result.postponed:
                self.console.note(result.sentence())
            return result

        return Step(FeaturesResult, key, build, uses_tensorflow=True)

    def train(self, data: IngestArtifact, records: PreprocessArtifact, spent: float) -> Step[TrainResult]:
        """`spent` is the seconds that the features step took."""
        config = self.config
        inputs = {
            **self._learning_inputs(data, records),
            **user_code.make_importable(config.model.backbone, config.train.loss),
            **user_code.initial_weights(config.model.backbone),
        }
        modules = ["striate.components.train.step", "striate.components.data.lineage", *self._network_modules()]
        key = cache_key(config, modules, ["seed", "model", "augment", "train"], inputs)
        tracker = self._start_tracker(key, data, config.model.backbone)
        listeners: list[Callable[[History], None]] = [tracker.record]
        if config.tracking.tensorboard:
            self.tensorboard = TensorBoardLog(self.context.workspace, config, key.digest)
            listeners.append(self.tensorboard.record)
        if self.context.on_history:
            listeners.append(self.context.on_history)

        def name_of(example_id: str) -> str:
            return next(example.path for example in read_examples(data) if example.id == example_id)

        def build(out: Path) -> TrainResult:
            from striate.components.train.build import setup_for
            from striate.components.train.step import train

            weights = self._start.file(self.console)
            lineage = self._record_lineage(data, weights, out)
            lineage.held_out(data, records, "test")  # raises before training if no test image is left
            excluded_val_ids = {example.id for example in readable(data, records, "val")}
            excluded_val_ids -= {example.id for example in lineage.held_out(data, records, "val")}
            observer = TrainingObserver(self.console, listeners, self.cache)
            with tracker.live(self.console):
                if self.context.coordinator:
                    self.context.coordinator.start(config, records.key, excluded_val_ids)
                setup = setup_for(config, records.result)
                store = feature_store(self.context.workspace, config)
                result = train(setup, records, out, weights, observer, name_of, excluded_val_ids, store, spent)
            assert result  # this is the chief
            lineage.embed(out / version_files.WEIGHTS)
            return result

        return Step(TrainResult, key, build, resumes=True, uses_tensorflow=True)

    def export(self, data: IngestArtifact, records: PreprocessArtifact, trained: TrainArtifact) -> Step[ExportResult]:
        settings = self.config.export
        labels = data.result.labels
        tries_int8 = entry_for(self.config.model.backbone).quantises if settings.int8 is None else settings.int8
        modules = ["striate.components.export.step", *self._network_modules()]
        if tries_int8:
            modules += ["striate.components.export.quantise", tasks.module_name(self.config.task, "evaluation")]
        inputs = {
            "the trained model": digest([trained.key, trained.result.weights]),
            "the labels": digest(labels.as_json()),
        }

        def build(out: Path) -> ExportResult:
            from striate.components.export.step import export

            export(settings, labels, trained, records, out)
            int8 = None
            if tries_int8:
                from striate.components.export.quantise import quantise

                int8 = quantise(settings.int8_tolerance, data, records, trained, out)
                self.console.note(int8)
            return ExportResult(megabytes=(out / version_files.MODEL).stat().st_size / 1e6, int8=int8)

        return Step(ExportResult, cache_key(self.config, modules, ["export"], inputs), build, uses_tensorflow=True)

    def evaluate(
        self, data: IngestArtifact, records: PreprocessArtifact, trained: TrainArtifact, exported: ExportArtifact
    ) -> Step[EvaluationResult]:
        modules = ["striate.components.evaluate.step", tasks.module_name(self.config.task, "evaluation")]
        test_images = digest([data.result.test_listing, data.result.copy_groups])
        key = cache_key(self.config, modules, [], {"the ONNX file": exported.key, "the test images": test_images})

        def build(out: Path) -> EvaluationResult:
            from striate.components.evaluate.step import evaluate

            return evaluate(data, records, trained, exported, out, self.console)

        return Step(EvaluationResult, key, build)

    def register(self, run: RunArtifacts, findings: list[Finding]) -> Step[RegisterResult]:
        modules = ["striate.pipeline.tracking.register", tasks.module_name(self.config.task, "evaluation")]
        inputs = {
            "the evaluation": run.evaluated.key,
            "the data": digest([run.data.result.fingerprint, [finding.as_json() for finding in findings]]),
            "the MLflow store": self.registry.store_key,
        }
        key = cache_key(self.config, modules, ["name", "gate", "export.triton"], inputs)

        def build(out: Path) -> RegisterResult:
            from striate.pipeline.tracking.register import register

            assert self.tracker
            return register(run, self.plan.sentence(), findings, self.tracker, out, self.console)

        def is_current(registered: RegisterArtifact) -> bool:
            """A verdict holds until the champion that it names changes."""
            then = registered.result
            now = champions.summary(self.registry, self.config.name)
            return (
                then.identity in now.identities
                and (then.champion, then.moves) == (now.champion, now.moves)
                and (then.status != "candidate" or now.candidate == then.version)
            )

        return Step(RegisterResult, key, build, is_current)

    def baselines(self, records: PreprocessArtifact) -> Step[BaselinesResult]:
        modules = ["striate.components.baselines.step", entry_for("pixels").module, entry_for("mobilenet_v3").module]
        key = cache_key(self.config, modules, ["seed"], {"the records": records.key})

        def build(out: Path) -> BaselinesResult:
            from striate.components.baselines.step import baselines

            return baselines(records, self.config.seed, self.console)

        return Step(BaselinesResult, key, build, lambda cached: cached.result.is_complete, uses_tensorflow=True)

    def _network_modules(self) -> list[str]:
        """The task's and the backbone's modules. They are imported dynamically, so the import scan misses them."""
        return [tasks.module_name(self.config.task, "training"), entry_for(self.config.model.backbone).module]

    def _start_tracker(
        self, training: CacheKey, data: IngestArtifact, title: str, params: dict[str, str] | None = None
    ) -> Tracker:
        config = self.config
        settings = [config.export.model_dump(), config.gate.model_dump()]
        identity = digest([training.digest, data.result.fingerprint, *settings])
        self.tracker = Tracker(self.registry, config, identity, data.result, self.context.parent_run, title, params)
        return self.tracker

    def _record_lineage(self, data: IngestArtifact, weights: Path | None, out: Path) -> Lineage:
        """Writes the model's lineage to `out` before training starts.

        An existing lineage is kept: a checkpoint may have started from a champion that has since been replaced.
        """
        lineage = Lineage.of_folder(out) | Lineage.of_data(data)
        if weights:
            lineage |= Lineage.of_weights(weights)
        lineage.write(out)
        for name in (version_files.SEEN, version_files.FITTED):
            self.cache.keep(out / name)
        return lineage
