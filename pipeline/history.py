"""`striate status`, `promote` and `rollback`: a model's runs and champions, and how a person changes the champion."""

import time
from pathlib import Path
from typing import Any

from striate.components import version_files
from striate.configs.errors import InputError
from striate.pipeline import champions, promotions
from striate.pipeline.promotions import Mover, Standing
from striate.pipeline.registry import Registry
from striate.pipeline.workspace import DEFAULT, Workspace

MAX_REASON = 1000


def status(
    name: str | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None, runs: int = 10
) -> list[dict[str, Any]]:
    """For each model, or the one named: its champion and candidate, its latest runs and its promotions."""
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
                now = promotions.standing(registry, experiment.name)
                shown = ("time", "version", "previous", "reason", "by")
                models.append(
                    {
                        "name": experiment.name,
                        "champion": now.champion,
                        "candidate": now.candidate,
                        "runs": listed,
                        "promotions": [{key: getattr(move, key) for key in shown} for move in now.history],
                    }
                )
    if name and not models:
        raise InputError(f"There are no runs named {name}.", "Leave the name out to see them all.")
    return models


def promote(
    model: str, reason: str | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None
) -> int:
    """Makes NAME/version or NAME@alias the champion, whatever the gate said of it, and returns its version."""
    if len(reason or "") > MAX_REASON:
        raise InputError(f"The reason has more than {MAX_REASON} characters.", "Shorten it.")
    registry = Registry(Workspace(workspace, tracking_uri))
    version = registry.resolve(model)
    with registry.reachable():
        now = promotions.standing(registry, version.name)
        _make_champion(registry, version, now, "promote", reason or "promoted by hand")
    return int(version.version)


def rollback(name: str, to: int | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None) -> int:
    """Makes the previous champion, or the version `to`, the champion, and returns it. Repeating goes further back."""
    registry = Registry(Workspace(workspace, tracking_uri))
    current = int(registry.resolve(f"{name}@champion").version)
    with registry.reachable():
        now = promotions.standing(registry, name)
        if not to and (promotion := now.last_promotion(current)):
            to = promotion.previous
        if not to:
            raise InputError(f"{name} had no champion before version {current}.", "Name a version with --to.")
        _make_champion(registry, registry.resolve(f"{name}/{to}"), now, "rollback", "rollback")
    return to


def _make_champion(registry: Registry, version: Any, now: Standing, by: Mover, reason: str) -> None:
    from striate.components.model_file import ModelFile

    if int(version.version) == now.champion:
        return
    ModelFile(registry.folder(version) / version_files.MODEL)  # what cannot be loaded must not be served
    promotions.move(registry, version, now, by, reason, champions.carried_over(version, now))
    registry.client.set_model_version_tag(version.name, version.version, promotions.STATUS_TAG, "promoted")
    registry.client.set_tag(version.run_id, promotions.STATUS_TAG, "promoted")
