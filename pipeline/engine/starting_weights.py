"""Resolves `model.weights` to a file, and to its part of the cache key."""

from pathlib import Path

from striate.components.core import version_files
from striate.components.core.artifact import digest
from striate.components.core.observer import Observer
from striate.configs.schema import Config
from striate.pipeline.engine import preflight
from striate.pipeline.tracking.registry import CANDIDATE, CHAMPION, Registry


class StartingWeights:
    """`identity` is for the cache key: a file's hash, or the version that a reference currently resolves to.

    The model's own champion and candidate are left out: its runs move them, so each run would trigger another.
    """

    def __init__(self, config: Config, registry: Registry) -> None:
        self.registry = registry
        self.reference = config.model.weights
        self.identity: dict[str, str] = {}
        is_own_alias = self.reference in (f"{config.name}@{CHAMPION}", f"{config.name}@{CANDIDATE}")
        if preflight.is_file(self.reference):
            self.identity["the weights file"] = digest(Path(self.reference).read_bytes())
        elif self.reference not in ("imagenet", "none") and not is_own_alias:
            pinned, source = registry.cached(f"version of {self.reference}", self._resolved)
            self.identity[f"the version behind {self.reference}"] = source
            self.reference = pinned

    def _resolved(self) -> list[str]:
        version = self.registry.resolve(self.reference)
        return [f"{version.name}/{version.version}", digest([version.source, version.creation_timestamp])]

    def file(self, observer: Observer) -> Path | None:
        if preflight.is_file(self.reference):
            return Path(self.reference)
        if self.reference in ("imagenet", "none"):
            return None
        version = self.registry.resolve(self.reference)
        observer.note(f"Starting from {version.name}/{version.version}.")
        return self.registry.folder(version) / version_files.WEIGHTS
