"""The model being served, and hot reloading when its alias or file changes."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from striate.components.core import version_files
from striate.components.core.files import stamp
from striate.components.tasks.predictor import Predictor, open_predictor
from striate.pipeline.engine.console import printable
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking.registry import Registry


@dataclass(frozen=True)
class Served:
    predictor: Predictor
    name: str
    version: str  # the registry's number, or for a file its run id
    source: str  # changes when there is something new to load


class Slot:
    """A request reads `current` once, so a swap never affects a request in flight."""

    def __init__(self, model: str | Path, workspace: Workspace, threads: int) -> None:
        self.model = str(model)
        self.registry = Registry(workspace)
        self.threads = threads
        self.is_file = Path(model).is_file()
        self.problem = ""
        self.current: Served = self._latest(None)

    def refresh(self) -> None:
        try:
            latest = self._latest(self.current)
            self.problem = ""
        except Exception as error:  # on any failure of the new model or the registry, keep serving the old one
            if str(error) != self.problem:
                print(printable(f"Still serving version {self.current.version}: {error}"), file=sys.stderr, flush=True)
            self.problem = str(error)
            return
        if latest is not self.current:
            self.current = latest
            print(printable(f"Now serving {latest.name} version {latest.version}."), file=sys.stderr, flush=True)

    def _latest(self, current: Served | None) -> Served:
        version = None if self.is_file else self.registry.resolve(self.model)
        source = version.source if version else stamp(self.model)
        if current and current.source == source:
            return current
        predictor = open_predictor(
            self.registry.folder(version) / version_files.MODEL if version else Path(self.model), self.threads
        )
        # A warm-up call checks that the model runs before any request uses it.
        predictor.model.run(*[np.zeros((1, 64, 64, 3), np.uint8)] * len(predictor.model.input_names))
        if version:
            return Served(predictor, version.name, str(version.version), source)
        return Served(predictor, Path(self.model).stem, predictor.model.metadata.get("run_id", "unregistered"), source)
