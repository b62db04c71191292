"""`striate status`, `rollback` and `gc`."""

import contextlib
import re
import shutil
import time
from pathlib import Path
from typing import Any

from striate.components.artifact import read_json
from striate.configs.errors import InputError
from striate.pipeline.cache import MANIFEST, Cache, Ingredients
from striate.pipeline.registry import Registry
from striate.pipeline.workspace import DEFAULT, Workspace

ROLLBACK = "rollback"
OURS = re.compile(r"\w+/[0-9a-f]{32}(\.unfinished)?")  # a user's own files may lie in `artifacts` too
RESUME_DAYS = 7  # an interrupted training keeps its checkpoint this long


def status(
    name: str | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None, runs: int = 10
) -> list[dict[str, Any]]:
    """For each model, or the one named: its champion, its latest runs and its promotions."""
    registry, models = Registry(Workspace(workspace, tracking_uri)), []
    registry.workspace.require_store()
    with registry.reachable():
        for experiment in sorted(registry.client.search_experiments(), key=lambda experiment: experiment.name):
            if name not in (None, experiment.name):
                continue
            found = registry.client.search_runs(
                [experiment.experiment_id], "tags.`striate.task` != ''", max_results=runs
            )
            versions = (
                {version.run_id: int(version.version) for version in registry.versions(experiment.name)}
                if found
                else {}
            )
            listed = [
                {
                    "started": time.strftime("%Y-%m-%d %H:%M", time.localtime(run.info.start_time / 1000)),
                    "run_id": run.info.run_id,
                    "status": "unfinished"
                    if run.info.status == "RUNNING"
                    else run.data.tags.get("striate.status", "unknown"),
                    "version": versions.get(run.info.run_id),
                    "metric": (metric := run.data.tags.get("striate.main_metric")),
                    "value": run.data.metrics.get(f"test_{metric}"),
                }
                for run in found
            ]
            if listed:
                champion = registry.aliased(experiment.name)
                promotions = registry.history(experiment.name)
                models.append(
                    {
                        "name": experiment.name,
                        "champion": champion and int(champion.version),
                        "runs": listed,
                        "promotions": promotions,
                    }
                )
    if name and not models:
        raise InputError(f"There are no runs named {name}.", "Leave the name out to see them all.")
    return models


def rollback(name: str, to: int | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None) -> int:
    """Makes the previous champion, or the version `to`, the champion, and returns it. Repeating goes further back."""
    registry = Registry(Workspace(workspace, tracking_uri))
    current = int(registry.resolve(f"{name}@champion").version)
    with registry.reachable():
        if to is None:
            moves = [
                move for move in registry.history(name) if move["version"] == current and move["reason"] != ROLLBACK
            ]
            if not moves or (to := moves[-1]["previous"]) is None:
                raise InputError(f"{name} had no champion before version {current}.", "Name a version with --to.")
        registry.promote(name, int(registry.resolve(f"{name}/{to}").version), ROLLBACK)
    return to


def gc(workspace: str | Path = DEFAULT, tracking_uri: str | None = None, dry_run: bool = False) -> dict[str, int]:
    """Removes cached steps that nothing needs, and returns their sizes in bytes by folder.

    MLflow's files are never touched. Each model's latest steps stay, as do registered versions' results and recent
    checkpoints. It takes the workspace's lock, so it cannot run beside a job.
    """
    place, removed = Workspace(workspace, tracking_uri), {}
    if not place.exists:
        raise InputError(f"{place.location} is not a Striate workspace.", "Name one with --workspace.")
    with place.locked():
        names = place.remote.listing("latest") if place.remote else [path.name for path in place.latest.glob("*.json")]
        latest = [Cache(place, name.removesuffix(".json")).latest for name in names]
        needed = {f"{step}/{Ingredients(**ingredients).key}" for steps in latest for step, ingredients in steps.items()}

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
    return removed


def _is_registered(workspace: Workspace, manifest: dict[str, Any]) -> bool:
    """True when in doubt: a version in a store other than the one at hand cannot be asked about."""
    registry = Registry(workspace)
    if manifest["inputs"]["the MLflow store"] != registry.store_key:
        return True
    return registry.has_version(manifest["settings"]["name"], manifest["facts"]["identity"])
