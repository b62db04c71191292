"""`striate status` and `rollback`: a model's runs and champions, and the way back to an earlier one."""

import time
from pathlib import Path
from typing import Any

from striate.configs.errors import InputError
from striate.pipeline.registry import Registry
from striate.pipeline.workspace import DEFAULT, Workspace

ROLLBACK = "rollback"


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
