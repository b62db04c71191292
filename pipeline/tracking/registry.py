"""MLflow's model registry: its versions, and local copies of their files."""

import contextlib
import functools
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from striate.components.core import version_files
from striate.components.core.artifact import digest, read_json, write_json
from striate.components.core.files import some, stamp
from striate.configs.errors import InputError, StoreError
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking.secrets import redact

CHAMPION = "champion"
CANDIDATE = "candidate"
IDENTITY_TAG = "striate.identity"
WEIGHTS_TAG = "striate.weights"
SIZES = ".sizes.json"  # in a downloaded version: the bytes of each file
MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or MLflow opens its pages for LLMs
REFERENCE = re.compile(r"(?P<name>[^@/]+)(@(?P<alias>[\w-]+)|/v?(?P<version>\d+))")


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.store_key = digest(redact(workspace.tracking_uri))

    @functools.cached_property
    def client(self) -> Any:
        import mlflow

        uri = self.workspace.tracking_uri
        database = self.workspace.database
        if not self.workspace.has_store:
            # Creation takes many migrations, and a store interrupted among them never opens again.
            with tempfile.TemporaryDirectory(dir=database.parent, prefix=".new-store-") as scratch:
                from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

                store = SqlAlchemyStore(f"sqlite:///{scratch}/new.db", (database.parent / "mlflow").as_uri())
                store.engine.dispose()
                Path(scratch, "new.db").replace(database)
        return mlflow.MlflowClient(uri, uri)

    @contextlib.contextmanager
    def reachable(self) -> Iterator[None]:
        """Turns the store's failures into a short message."""
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except ModuleNotFoundError as error:
            raise InputError(f"The MLflow store needs {error.name}.", "Install it, or the `postgres` extra.") from None
        except (MlflowException, SQLAlchemyError) as error:
            raise StoreError(
                redact(f"MLflow at {self.workspace.tracking_uri} failed: {str(error).splitlines()[0]}")[:400],
                "Check the server or tracking.uri, then run the same command. Finished steps are kept.",
            ) from None

    def model(self, name: str) -> Any | None:
        return next(iter(self.client.search_registered_models(f"name = '{name}'")), None) if "'" not in name else None

    def versions(self, name: str) -> list[Any]:
        """Oldest first."""
        existing = self.client.search_model_versions(f"name = '{name}'") if self.model(name) else []
        return sorted(existing, key=lambda version: int(version.version))

    def create_model(self, name: str) -> None:
        """Creates the registered model. It is not an error if it exists, as when another workspace was first."""
        from mlflow.exceptions import MlflowException

        try:
            self.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise

    def cached(self, question: str, ask: Callable[[], Any]) -> Any:
        """Caches a query of the workspace's own store until its file changes, since importing MLflow takes seconds."""
        if not self.workspace.owns_store:
            return ask()
        path = self.workspace.models / f"answer-{digest(question)}.json"
        now = stamp(str(self.workspace.database))
        with contextlib.suppress(OSError, ValueError):
            then, answer = read_json(path)
            if then == now:
                return answer
        answer = ask()
        with contextlib.suppress(OSError):  # the workspace may be read-only, or another reader may be doing this
            path.parent.mkdir(exist_ok=True)
            write_json(path, [now, answer])
        return answer

    def experiment(self, name: str) -> str:
        """Its id. It is created if need be."""
        existing = self.client.get_experiment_by_name(name)
        if existing and existing.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment {name} was deleted.", "Restore it, or choose another with name=NAME."
            )
        location = (self.workspace.root / "mlflow" / name).as_uri() if self.workspace.owns_store else None
        return existing.experiment_id if existing else self.client.create_experiment(name, location, MODEL_TRAINING)

    def by_alias(self, name: str, alias: str = CHAMPION) -> Any | None:
        model = self.model(name)
        return self.client.get_model_version(name, model.aliases[alias]) if model and alias in model.aliases else None

    def resolve(self, reference: str) -> Any:
        """The version that NAME@alias or NAME/version stands for."""
        if not (match := REFERENCE.fullmatch(reference)):
            raise InputError(
                f"{reference} is not a file or a registered model.", "Write FILE.onnx, NAME@alias or NAME/version."
            )
        self.workspace.require_store()
        with self.reachable():
            name = match["name"]
            numbered = (version for version in self.versions(name) if str(version.version) == match["version"])
            if existing := self.by_alias(name, match["alias"]) if match["alias"] else next(numbered, None):
                return existing
            known = ", ".join(model.name for model in self.client.search_registered_models()) or "none"
        raise InputError(
            f"{reference} is not registered in {redact(self.workspace.tracking_uri)}.", f"Models there: {known}."
        )

    def folder(self, version: Any) -> Path:
        """A version's files. They are downloaded once, and again if the copy is damaged."""
        from mlflow.artifacts import download_artifacts

        folder = self.workspace.models / digest([version.source, version.creation_timestamp])
        if _is_intact(folder):
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, self.reachable():
            downloaded = Path(
                download_artifacts(version.source, dst_path=f"{scratch}/new", tracking_uri=self.workspace.tracking_uri)
            )
            if damaged := version_files.damaged(downloaded):
                raise StoreError(
                    f"{version.name}/{version.version} has no intact {some(damaged)} in {redact(version.source)}.",
                    "Restore MLflow's files. If they are lost, delete that version in MLflow.",
                )
            write_json(downloaded / SIZES, {path.name: path.stat().st_size for path in downloaded.iterdir()})
            if not _is_intact(folder):  # another reader may have been faster
                shutil.rmtree(folder, ignore_errors=True)
                downloaded.rename(folder)
        return folder

    def folder_of(self, reference: str) -> Path:
        """The files of NAME@alias or NAME/version."""

        def ask() -> str:
            return self.folder(self.resolve(reference)).name

        folder = self.workspace.models / self.cached(f"folder of {reference}", ask)
        return folder if _is_intact(folder) else self.workspace.models / ask()

    def weights_digest(self, version: Any) -> str:
        return version.tags.get(WEIGHTS_TAG) or version_files.weights_digest(self.folder(version))


def _is_intact(folder: Path) -> bool:
    try:
        if not (folder / SIZES).exists():  # as releases up to 0.3.0 left it
            return all((folder / name).stat().st_size for name in version_files.REQUIRED)
        return all((folder / name).stat().st_size == size for name, size in read_json(folder / SIZES).items())
    except OSError, ValueError:
        return False
