"""MLflow's model registry: versions, the `champion` alias and its history."""

import contextlib
import functools
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from striate.components.artifact import digest, read_json, write_json
from striate.components.files import stamp
from striate.configs.errors import InputError, StriateError
from striate.pipeline.secrets import redacted
from striate.pipeline.workspace import Workspace

CHAMPION = "champion"
HISTORY_TAG = "striate.promotion."
MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or MLflow opens its pages for LLMs
REFERENCE = re.compile(r"(?P<name>[^@/]+)(@(?P<alias>[\w-]+)|/v?(?P<version>\d+))")


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.store_key = digest(redacted(workspace.tracking_uri))

    @functools.cached_property
    def client(self) -> Any:
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        uri, database = self.workspace.tracking_uri, self.workspace.database
        if self.workspace.owns_store and not database.exists():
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
            raise StriateError(
                redacted(f"MLflow at {self.workspace.tracking_uri} failed: {str(error).splitlines()[0]}")[:400],
                "Check the server or tracking.uri, then run the same command. Finished steps are kept.",
            ) from None

    def model(self, name: str) -> Any | None:
        return next(iter(self.client.search_registered_models(f"name = '{name}'")), None) if "'" not in name else None

    def versions(self, name: str) -> list[Any]:
        """Oldest first."""
        found = self.client.search_model_versions(f"name = '{name}'") if self.model(name) else []
        return sorted(found, key=lambda version: int(version.version))

    def identified(self, name: str, identity: str) -> Any | None:
        return next((found for found in self.versions(name) if found.tags.get("striate.identity") == identity), None)

    def has_version(self, name: str, identity: str) -> bool:
        """Asking MLflow takes seconds, so the workspace's own store is not asked while its file has not changed."""
        seen, database = self.workspace.latest / f"{name}.seen", self.workspace.database
        if self.workspace.owns_store:
            if not database.exists():
                return False
            if seen.exists() and read_json(seen) == [identity, stamp(str(database))]:
                return True
        with self.reachable():
            return bool(self.identified(name, identity))

    def remember_version(self, name: str, identity: str) -> None:
        write_json(self.workspace.latest / f"{name}.seen", [identity, stamp(str(self.workspace.database))])

    def experiment(self, name: str) -> str:
        """Its id. It is created if need be."""
        found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment {name} was deleted.", "Restore it, or choose another with name=NAME."
            )
        location = (self.workspace.root / "mlflow" / name).as_uri() if self.workspace.owns_store else None
        return found.experiment_id if found else self.client.create_experiment(name, location, MODEL_TRAINING)

    def aliased(self, name: str, alias: str = CHAMPION) -> Any | None:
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
            if found := self.aliased(name, match["alias"]) if match["alias"] else next(numbered, None):
                return found
            known = ", ".join(model.name for model in self.client.search_registered_models()) or "none"
        raise InputError(
            f"{reference} is not registered in {redacted(self.workspace.tracking_uri)}.", f"Models there: {known}."
        )

    def folder(self, version: Any) -> Path:
        """A version's files, downloaded once."""
        from mlflow.artifacts import download_artifacts

        folder = self.workspace.models / digest([version.source, version.creation_timestamp])
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, self.reachable():
                found = download_artifacts(
                    version.source, dst_path=f"{scratch}/files", tracking_uri=self.workspace.tracking_uri
                )
                if not folder.exists():
                    shutil.move(found, folder)
        return folder

    def located(self, reference: str) -> Path:
        """The files of NAME@alias or NAME/version. As in `has_version`, an unchanged store is not asked twice."""
        prefix = f"latest-{digest(reference)}"
        link = self.workspace.models / f"{prefix}-{stamp(str(self.workspace.database))}"
        if self.workspace.owns_store and link.exists():
            return link.resolve()
        folder = self.folder(self.resolve(reference))
        if self.workspace.owns_store:
            with contextlib.suppress(OSError):  # the workspace may be read-only, or another reader may be doing this
                for old in link.parent.glob(f"{prefix}-*"):
                    old.unlink()
                link.symlink_to(folder.name)
        return folder

    def promote(self, name: str, version: int, reason: str) -> None:
        before = self.aliased(name)
        if before and int(before.version) == version:
            return
        entry = {"version": version, "previous": int(before.version) if before else None, "reason": reason}
        self.client.set_registered_model_alias(name, CHAMPION, str(version))
        self.client.set_registered_model_tag(
            name, f"{HISTORY_TAG}{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}", json.dumps(entry)
        )

    def history(self, name: str) -> list[dict[str, Any]]:
        """Every move of the alias, oldest first."""
        tags = sorted(model.tags.items()) if (model := self.model(name)) else []
        return [
            {"time": key.removeprefix(HISTORY_TAG), **json.loads(text)}
            for key, text in tags
            if key.startswith(HISTORY_TAG)
        ]
