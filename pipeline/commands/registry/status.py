"""`striate status`: a model's runs, its champion and the history of its promotions."""

import time
from pathlib import Path
from typing import Any

from striate.configs.errors import InputError
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking import promotions
from striate.pipeline.tracking.registry import Registry


def status(
    name: str | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None, runs: int = 10
) -> list[dict[str, Any]]:
    """For each model, or the one named: its champion and candidate, its latest runs and its promotions."""
    registry = Registry(Workspace(workspace, tracking_uri))
    models = []
    registry.workspace.require_store()
    with registry.reachable():
        for experiment in sorted(registry.client.search_experiments(), key=lambda experiment: experiment.name):
            if name not in (None, experiment.name):
                continue
            recent = registry.client.search_runs(
                [experiment.experiment_id], "tags.`striate.task` != ''", max_results=runs
            )
            versions = (
                {version.run_id: int(version.version) for version in registry.versions(experiment.name)}
                if recent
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
                for run in recent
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
