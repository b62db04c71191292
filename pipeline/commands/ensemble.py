"""`striate ensemble`: registered versions stand in for the train step, and every later step runs as usual."""

import functools
import operator
import shutil
import tempfile
from pathlib import Path
from typing import Any

from striate.components.core import version_files
from striate.components.core.artifact import Facts, digest
from striate.components.core.files import some
from striate.components.data.dataset import read_examples
from striate.components.data.lineage import Lineage
from striate.components.ingest.image_identity import read_copy_groups
from striate.configs.errors import InputError
from striate.configs.loader import load_config
from striate.configs.schema import Export, tasks_of
from striate.pipeline.engine.result import Result
from striate.pipeline.engine.runner import Run
from striate.pipeline.engine.steps import Step, Steps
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
    if config.task not in tasks_of(Export.model_fields["flip"]):
        raise InputError(
            f"{next(iter(versions))} does {config.task}.", "Only classifiers and segmenters can be averaged."
        )
    run = Run(config, result)
    run.steps = steps = EnsembleSteps(config, run.workspace, run.console, result)
    steps.versions = versions
    return run


class EnsembleSteps(Steps):
    versions: dict[str, Any]

    def train(self) -> Step:
        folders = {title: self.registry.folder(version) for title, version in self.versions.items()}
        files = [path for folder in folders.values() for path in version_files.all_weights(folder)]
        if sum(path.stat().st_size for path in files) > MAX_BYTES:
            raise InputError(f"{some(folders)} exceed the 2 GB that an ONNX file can hold.", "Leave one out.")
        inputs = {"the members": digest([*folders, *(digest(path.read_bytes()) for path in files)])}
        for title, folder in folders.items():
            inputs |= self._checked(title, folder)
        now = self._ingredients("pipeline.commands.ensemble", "training", [], inputs)
        tracker = self._track(now)
        tracker.title = f"ensemble of {len(files)}"
        tracker.more_params = {"ensemble": " ".join(folders)}

        def build(out: Path) -> Facts:
            for number, path in enumerate(files):
                shutil.copy(path, out / version_files.member_weights(number))
            functools.reduce(operator.or_, map(Lineage.of_folder, folders.values())).write(out)
            with self.registry.reachable():
                runs = [self.registry.client.get_run(version.run_id) for version in self.versions.values()]
            seconds = sum(run.data.metrics["train_seconds"] for run in runs)
            return {
                "members": list(folders),
                "history": [],
                "seconds": seconds,
                "weights": version_files.weights_digest(out),
            }

        return Step(now, build)

    def _checked(self, title: str, folder: Path) -> dict[str, str]:
        """Refuses a member that cannot be averaged or fairly scored. Returns the hashes of any code of the user's."""
        data = self.done["ingest"]
        code: dict[str, str] = {}
        for path in version_files.all_weights(folder):
            setup = version_files.setup_of(path)
            if setup["task"] != self.config.task:
                raise InputError(f"{title} does {setup['task']}, not {self.config.task}.", "Leave it out.")
            if odd := set(setup["classes"]) ^ set(data.facts["labels"]["classes"]):
                raise InputError(f"{title} and the data differ in the classes {some(sorted(odd))}.", "Train it again.")
            if setup["label_encoding"].get("pixels") != self.done["preprocess"].facts["label_encoding"].get("pixels"):
                raise InputError(f"{title} learnt from another pixel range or other bands.", "Train it again.")
            code |= user_code.hashes(setup["model"]["backbone"])
        tested = list(read_examples(data, "test"))
        fair = {example.id for example in Lineage.of_folder(folder).unseen(tested, read_copy_groups(data))}
        if leaked := [example.path for example in tested if example.id not in fair]:
            raise InputError(
                f"{title} learnt from the test images {some(leaked)}, which would flatter the ensemble.",
                "Leave it out, or name other test images with data.test=PATH.",
            )
        return code
