"""`striate gc`: removes cached steps that nothing needs."""

import contextlib
import re
import shutil
import time
from pathlib import Path
from typing import Any

from striate.components.core.artifact import read_json
from striate.components.features.result import KEYS
from striate.components.features.store import FeatureStore
from striate.configs.errors import InputError
from striate.pipeline.store.cache import MANIFEST, Cache, CacheKey, model_names
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking import champions
from striate.pipeline.tracking.registry import Registry

OURS = re.compile(r"\w+/[0-9a-f]{32}(\.unfinished)?")  # a user's own files may lie in `artifacts` too
RESUME_DAYS = 7  # an interrupted training keeps its checkpoint this long


def gc(workspace: str | Path = DEFAULT, tracking_uri: str | None = None, dry_run: bool = False) -> dict[str, int]:
    """Removes cached steps that nothing needs, and returns their sizes in bytes by folder.

    MLflow's files are never touched. Each model's latest steps stay, as do registered versions' results and recent
    checkpoints. It takes the workspace's lock, so it cannot run beside a job.
    """
    place = Workspace(workspace, tracking_uri)
    removed = {}
    if not place.exists:
        raise InputError(f"{place.location} is not a Striate workspace.", "Name one with --workspace.")
    with place.locked():
        latest = [Cache(place, name).latest for name in model_names(place)]
        needed = {f"{step}/{CacheKey(**key).digest}" for steps in latest for step, key in steps.items()}

        def is_needed(name: str, manifest: Any, age: float) -> bool:
            if not OURS.fullmatch(name):
                return True
            if name.endswith(".unfinished"):
                return name.startswith("train/") and age < RESUME_DAYS * 86400
            return name in needed or (
                name.startswith("register/") and bool(manifest) and _is_registered(place, manifest)
            )

        for folder in place.artifacts.glob("*/*/"):
            manifest = None
            with contextlib.suppress(OSError, ValueError):
                manifest = read_json(folder / MANIFEST)
            if not is_needed(f"{folder.parent.name}/{folder.name}", manifest, time.time() - folder.stat().st_mtime):
                files = [path.stat() for path in folder.rglob("*") if path.is_file()]
                removed[str(folder)] = sum(file.st_size for file in files if file.st_nlink == 1)  # shards may be shared
                if not dry_run:
                    shutil.rmtree(folder)
        for name in (
            {"/".join(path.split("/")[:2]) for path in place.remote.listing("artifacts")} if place.remote else ()
        ):
            assert place.remote
            if not is_needed(name, manifest := place.remote.read(f"artifacts/{name}/{MANIFEST}"), 0):
                removed[f"{place.location}/artifacts/{name}"] = sum(manifest["files"].values()) if manifest else 0
                if not dry_run:
                    place.remote.remove(f"artifacts/{name}")
        if size := _remove_features(place, needed, dry_run):
            removed[str(place.features)] = size
    return removed


def _remove_features(workspace: Workspace, needed: set[str], dry_run: bool) -> int:
    """Removes the cached features that no model's latest run reads, and returns their size."""
    lists = [workspace.artifacts / name / KEYS for name in needed if name.startswith("features/")]
    kept = {key for path in lists if path.exists() for key in path.read_text().split()}
    size = 0
    for path in FeatureStore(workspace.features).files():
        if path.name not in kept:
            size += path.stat().st_size
            if not dry_run:
                path.unlink()
    return size


def _is_registered(workspace: Workspace, manifest: dict[str, Any]) -> bool:
    """True when in doubt, since a version in another MLflow store cannot be queried."""
    registry = Registry(workspace)
    if manifest["inputs"]["the MLflow store"] != registry.store_key:
        return True
    return manifest["facts"]["identity"] in champions.summary(registry, manifest["settings"]["name"]).identities
