"""`striate ensemble`: registered versions stand in for the train step, and every later step runs as usual."""

import functools
import operator
import shutil
import tempfile
from pathlib import Path
from typing import Any

from striate.components.core import version_files
from striate.components.core.artifact import digest
from striate.components.core.files import some
from striate.components.data.dataset import read_examples
from striate.components.data.lineage import Lineage
from striate.components.features.result import FeaturesResult
from striate.components.ingest.image_identity import read_copy_groups
from striate.components.ingest.result import IngestArtifact
from striate.components.preprocess.result import PreprocessArtifact
from striate.components.train.result import TrainResult
from striate.configs.errors import InputError
from striate.configs.loader import load_config
from striate.configs.tasks import TASKS
from striate.pipeline.engine.result import Result
from striate.pipeline.engine.runner import Run
from striate.pipeline.engine.step import Step, cache_key
from striate.pipeline.engine.steps import NO_FEATURES, Context, Steps
from striate.pipeline.store import user_code
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking.registry import Registry

MAX_BYTES = 2 * 10**9  # what one ONNX file can hold


def ensemble(*items: str, workspace: str | Path = DEFAULT, tracking_uri: str | None = None) -> Result:
    """`items` are NAME@alias or NAME/version, and any `key=value` to change in the first member's config."""
    return prepare_run(list(items), Workspace(workspace, tracking_uri), Result()).execute()


def prepare_run(items: list[str], workspace: Workspace, result: Result) -> Run:
    registry = Registry(workspace)
    overrides = [item for item in items if "=" in item]
    members = [registry.resolve(item) for item in items if "=" not in item]
    versions = {f"{version.name}/{version.version}": version for version in members}
    if len(versions) < 2:
        raise InputError("An ensemble needs two or more different versions.", "Name them, as in: NAME/1 NAME/2 NAME/3")
    store = "null" if workspace.owns_store else workspace.tracking_uri
    with tempfile.TemporaryDirectory() as scratch, registry.reachable():
        first = registry.client.download_artifacts(members[0].run_id, "config.yaml", scratch)
        place = [f"workspace={workspace.location}", f"tracking.uri={store}"]
        config = load_config(first, [*place, *overrides])
    if not TASKS[config.task].can_be_averaged:
        raise InputError(
            f"{next(iter(versions))} does {config.task}.", "Only classifiers and segmenters can be averaged."
        )
    return Run(config, result, make_steps=lambda context: EnsembleSteps(context, versions))


class EnsembleSteps(Steps):
    def __init__(self, context: Context, versions: dict[str, Any]) -> None:
        super().__init__(context)
        self.versions = versions  # MLflow's, by NAME/version

    def features(self, data: IngestArtifact, records: PreprocessArtifact) -> Step[FeaturesResult]:
        return NO_FEATURES

    def train(self, data: IngestArtifact, records: PreprocessArtifact, spent: float) -> Step[TrainResult]:
        folders = {title: self.registry.folder(version) for title, version in self.versions.items()}
        files = [path for folder in folders.values() for path in version_files.all_weights(folder)]
        if sum(path.stat().st_size for path in files) > MAX_BYTES:
            raise InputError(f"{some(folders)} exceed the 2 GB that an ONNX file can hold.", "Leave one out.")
        inputs = {"the members": digest([*folders, *(digest(path.read_bytes()) for path in files)])}
        for title, folder in folders.items():
            inputs |= self._check_member(title, folder, data, records)
        key = cache_key(self.config, [__name__, *self._network_modules()], [], inputs)
        self._start_tracker(key, data, f"ensemble of {len(files)}", {"ensemble": " ".join(folders)})

        def build(out: Path) -> TrainResult:
            for number, path in enumerate(files):
                shutil.copy(path, out / version_files.member_weights(number))
            functools.reduce(operator.or_, map(Lineage.of_folder, folders.values())).write(out)
            with self.registry.reachable():
                runs = [self.registry.client.get_run(version.run_id) for version in self.versions.values()]
            seconds = sum(run.data.metrics["train_seconds"] for run in runs)
            return TrainResult(weights=version_files.weights_digest(out), seconds=seconds, members=list(folders))

        return Step(TrainResult, key, build)

    def _check_member(
        self, title: str, folder: Path, data: IngestArtifact, records: PreprocessArtifact
    ) -> dict[str, str]:
        """Rejects a member that cannot be averaged or was trained on test images. Returns hashes of any user code."""
        code: dict[str, str] = {}
        for path in version_files.all_weights(folder):
            setup = version_files.setup_of(path)
            if setup["task"] != self.config.task:
                raise InputError(f"{title} does {setup['task']}, not {self.config.task}.", "Leave it out.")
            if differing := set(setup["classes"]) ^ set(data.result.labels.classes):
                raise InputError(
                    f"{title} and the data differ in the classes {some(sorted(differing))}.", "Train it again."
                )
            if setup["label_encoding"].get("pixels") != records.result.labels.encoding.get("pixels"):
                raise InputError(f"{title} learnt from another pixel range or other bands.", "Train it again.")
            code |= user_code.make_importable(setup["model"]["backbone"])
        tested = list(read_examples(data, "test"))
        unseen_ids = {example.id for example in Lineage.of_folder(folder).unseen(tested, read_copy_groups(data))}
        if leaked := [example.path for example in tested if example.id not in unseen_ids]:
            raise InputError(
                f"{title} learnt from the test images {some(leaked)}, which would flatter the ensemble.",
                "Leave it out, or name other test images with data.test=PATH.",
            )
        return code
