"""The folder that holds artifacts and the default MLflow store."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from striate.components.core.artifact import read_json, write_json
from striate.components.core.files import WORKSPACE_MARKER
from striate.components.core.storage import Store, is_url
from striate.configs.errors import InputError, WorkspaceBusy
from striate.pipeline.store import remote

FORMAT = 1
DEFAULT = Path("striate-runs")


class Workspace:
    """On object storage, `root` is a local working copy, and `remote` is the persistent store."""

    def __init__(self, location: str | Path = DEFAULT, tracking_uri: str | None = None) -> None:
        self.remote = Store(str(location)) if is_url(location) else None
        self.root = remote.local_copy(str(location)) if self.remote else Path(location).absolute()
        self.location = self.remote.url if self.remote else str(self.root)
        self.artifacts = self.root / "artifacts"
        self.latest = self.root / "latest"
        self.features = self.root / "features"
        self.models = self.root / "models"
        self.database = self.root / "mlflow.db"
        named = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        self.tracking_uri = named or f"sqlite:///{self.database}"
        self.owns_store = not named
        if self.remote and not named:
            raise InputError(
                f"{location} cannot hold an SQLite store.", "Add tracking.uri with an MLflow server's address."
            )
        if named and (named.startswith("file:") or not (is_url(named) or named.startswith("databricks"))):
            raise InputError(
                f"The tracking URI {named} is not a server or a database.", "Write http://HOST:PORT or sqlite:///FILE."
            )
        marker = self.root / WORKSPACE_MARKER
        marked = self.remote.read(marker.name) if self.remote else marker.exists() and read_json(marker)
        self.exists = bool(marked)
        if marked and marked["format"] > FORMAT:
            raise InputError(
                f"{self.location} has the format {marked['format']}; this Striate reads {FORMAT}.", "Upgrade Striate."
            )

    @property
    def has_store(self) -> bool:
        """False until the first run has created the workspace's own MLflow database."""
        return not self.owns_store or self.database.exists()

    def require_store(self) -> None:
        """For verbs that only read, which should not create an empty store in the wrong place."""
        if not self.has_store:
            raise InputError(
                f"{self.root} holds no runs.", "Run `striate run` first, or add --workspace or --tracking-uri."
            )

    @contextlib.contextmanager
    def locked(self, name: str = "run") -> Iterator[None]:
        """One holder of each name at a time. The operating system releases the lock when its holder dies."""
        import filelock

        lock = filelock.FileLock(self.root / f"{name}.lock")
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise WorkspaceBusy(
                f"Another {name} is using {self.location}.", "Wait for it, or choose another workspace."
            ) from None
        except OSError as error:
            raise InputError(
                f"The workspace {self.root} cannot be written: {error.strerror}.", "Add workspace=FOLDER."
            ) from None
        with contextlib.ExitStack() as held:
            held.callback(lock.release)
            if self.remote and name == "run":
                held.enter_context(remote.lease(self.remote))
                self.remote.write(WORKSPACE_MARKER, {"format": FORMAT})
            if not (self.root / WORKSPACE_MARKER).exists():
                write_json(self.root / WORKSPACE_MARKER, {"format": FORMAT})
            yield
