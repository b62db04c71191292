"""Resolves `model.weights` to a file, and to its part of the cache key."""

import contextlib
import json
from pathlib import Path

import safetensors

from striate.components.core import version_files
from striate.components.core.artifact import digest
from striate.components.core.observer import SILENT, Observer
from striate.configs.schema import Config
from striate.models.backbones import BACKBONES, FAST_BACKBONE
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

    def backbone(self) -> str | None:
        """The backbone that the weights belong to. None for `imagenet` and `none`, which any can have."""
        if self.reference in ("imagenet", "none"):
            return None
        if preflight.is_file(self.reference):
            return backbone_of(Path(self.reference))
        return self.registry.cached(f"backbone of {self.reference}", lambda: backbone_of(self.file(SILENT)))

    def file(self, observer: Observer) -> Path | None:
        if preflight.is_file(self.reference):
            return Path(self.reference)
        if self.reference in ("imagenet", "none"):
            return None
        version = self.registry.resolve(self.reference)
        observer.note(f"Starting from {version.name}/{version.version}.")
        return self.registry.folder(version) / version_files.WEIGHTS


def backbone_of(path: Path | None) -> str:
    """Striate's own files say. A published transformer is known by its width; other networks have to be named."""
    with contextlib.suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        if "setup" in (file.metadata() or {}):
            return json.loads(file.metadata()["setup"])["model"]["backbone"]
        width = file.get_slice("cls_token").get_shape()[-1]
        return next((name for name, entry in BACKBONES.items() if entry.arguments.get("width") == width), FAST_BACKBONE)
    return FAST_BACKBONE  # loading it explains whatever is wrong with the file
