"""Baselines as MLflow runs, in the model's experiment and under the same metric names."""

from typing import Any

from mlflow.entities import Metric, Param

from striate.components.core.artifact import Artifact, digest
from striate.pipeline.tracking.registry import Registry


def log_baselines(baselines: Artifact, data: Artifact, registry: Registry, name: str) -> list[dict[str, Any]]:
    """Each baseline's row with its `run_id`. One that is there already is not logged again."""
    client = registry.client
    rows = []
    with registry.reachable():
        experiment = registry.experiment(name)
        runs = client.search_runs([experiment], f"tags.`striate.baselines` = '{baselines.key}'")
        known = {run.data.tags["striate.identity"]: run for run in runs}
        for row in baselines.facts["rows"]:
            identity = digest([baselines.key, row["features"], row["head"]])
            tags = {"striate.baselines": baselines.key, "striate.identity": identity, "striate.status": "baseline"}
            tags["striate.data_fingerprint"] = data.facts["fingerprint"]
            title = f"baseline: {row['head']} on {row['features']}"
            run = known.get(identity) or client.create_run(experiment, tags=tags, run_name=title)
            if run.info.status != "FINISHED":
                metrics = {f"test_{key}": row[key] for key in ("accuracy", "macro_f1")} | {
                    "train_seconds": row["seconds"]
                }
                params = {"model.backbone": "features", "model.head": "head", "data.image_size": "image_size"}
                client.log_batch(
                    run.info.run_id,
                    [Metric(key, value, run.info.start_time, 0) for key, value in metrics.items()],
                    [Param(key, str(row[own])) for key, own in (params | {"examples.train": "examples"}).items()],
                )
                client.set_terminated(run.info.run_id)
            rows.append(row | {"run_id": run.info.run_id})
    return rows
