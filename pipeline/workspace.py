"""The folder that holds artifacts and the default MLflow store."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from striate.components.artifact import read_json, write_json
from striate.components.files import WORKSPACE_MARKER
from striate.configs.errors import InputError, WorkspaceBusy

FORMAT = 1
DEFAULT = Path("striate-runs")


class Workspace:
    def __init__(self, root: str | Path = DEFAULT, tracking_uri: str | None = None) -> None:
        self.root = Path(root).absolute()
        self.artifacts, self.latest, self.models = self.root / "artifacts", self.root / "latest", self.root / "models"
        self.database = self.root / "mlflow.db"
        named = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        self.tracking_uri, self.owns_store = named or f"sqlite:///{self.database}", not named
        marker = self.root / WORKSPACE_MARKER
        if marker.exists() and (found := read_json(marker)["format"]) > FORMAT:
            raise InputError(
                f"{self.root} has the workspace format {found}; this Striate reads {FORMAT}.", "Upgrade Striate."
            )

    def require_store(self) -> None:
        """For verbs that only read, which should not create an empty store in the wrong place."""
        if self.owns_store and not self.database.exists():
            raise InputError(
                f"{self.root} holds no runs.", "Run `striate run` first, or add --workspace or --tracking-uri."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time. The operating system releases the lock when its holder dies."""
        import filelock

        lock = filelock.FileLock(self.root / "striate.lock")
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise WorkspaceBusy(
                f"Another run is using {self.root}.", "Wait for it, or choose another workspace."
            ) from None
        except OSError as error:
            raise InputError(
                f"The workspace {self.root} cannot be written: {error.strerror}.", "Add workspace=FOLDER."
            ) from None
        try:
            if not (self.root / WORKSPACE_MARKER).exists():
                write_json(self.root / WORKSPACE_MARKER, {"format": FORMAT})
            yield
        finally:
            lock.release()
