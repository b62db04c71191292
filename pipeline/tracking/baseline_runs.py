"""Baselines as MLflow runs, in the model's experiment and under the same metric names."""

from typing import Any

from mlflow.entities import Metric, Param

from striate.components.baselines.result import BaselinesArtifact
from striate.components.core.artifact import digest
from striate.components.ingest.result import IngestArtifact
from striate.pipeline.tracking.registry import Registry


def log_baselines(
    baselines: BaselinesArtifact, data: IngestArtifact, registry: Registry, name: str
) -> list[dict[str, Any]]:
    """Each baseline's row with its `run_id`. One that is there already is not logged again."""
    client = registry.client
    rows = []
    with registry.reachable():
        experiment = registry.experiment(name)
        runs = client.search_runs([experiment], f"tags.`striate.baselines` = '{baselines.key}'")
        known = {run.data.tags["striate.identity"]: run for run in runs}
        for baseline in baselines.result.baselines:
            identity = digest([baselines.key, baseline.features, baseline.head])
            tags = {
                "striate.baselines": baselines.key,
                "striate.identity": identity,
                "striate.status": "baseline",
                "striate.data_fingerprint": data.result.fingerprint,
            }
            title = f"baseline: {baseline.head} on {baseline.features}"
            run = known.get(identity) or client.create_run(experiment, tags=tags, run_name=title)
            if run.info.status != "FINISHED":
                metrics = {
                    "test_accuracy": baseline.accuracy,
                    "test_macro_f1": baseline.macro_f1,
                    "train_seconds": baseline.seconds,
                }
                params = {
                    "model.backbone": baseline.features,
                    "model.head": baseline.head,
                    "data.image_size": baseline.image_size,
                    "examples.train": baseline.examples,
                }
                client.log_batch(
                    run.info.run_id,
                    [Metric(key, value, run.info.start_time, 0) for key, value in metrics.items()],
                    [Param(key, str(value)) for key, value in params.items()],
                )
                client.set_terminated(run.info.run_id)
            rows.append(baseline.as_json() | {"run_id": run.info.run_id})
    return rows
