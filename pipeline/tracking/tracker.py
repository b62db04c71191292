"""One MLflow run: its params, tags and curves. Every call is idempotent, so an interrupted run can resume."""

import contextlib
import importlib.metadata
import json
import subprocess
import threading
import time
from collections.abc import Iterator
from typing import Any

from striate.components.core.observer import History, Observer
from striate.components.core.polling import polling
from striate.components.ingest.result import IngestResult
from striate.configs import yaml_text
from striate.configs.errors import InputError, StriateError
from striate.configs.schema import Config, dotted
from striate.pipeline.store.code_key import ROOT
from striate.pipeline.tracking.registry import Registry
from striate.pipeline.tracking.secrets import redact

DELIVERY_SECONDS = 5
BATCH = 100  # the most params or tags that MLflow takes in a call


def public_settings(config: Config) -> dict[str, Any]:
    """The resolved config by section, without credentials."""
    tree = config.model_dump(mode="json")
    tree["tracking"]["webhook"] = None  # the URL is itself a credential
    return _without_secrets(tree)


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner) for inner in value]
    return redact(value) if isinstance(value, str) else value


class Tracker:
    """`identity` is equal for invocations that make the same model from the same data; they share a run."""

    def __init__(
        self,
        registry: Registry,
        config: Config,
        identity: str,
        data: IngestResult,
        parent: str | None,
        title: str,
        more_params: dict[str, str] | None = None,
    ) -> None:
        self.registry = registry
        self.config = config
        self.identity = identity
        self.data = data
        self.parent = parent
        self.history: History = []
        self.run: Any = None
        self.title = title
        self.more_params = more_params or {}
        self._delivered: dict[str, set[int]] = {}
        self._lock = threading.Lock()

    @property
    def run_id(self) -> str | None:
        return self.run.info.run_id if self.run else None

    def record(self, history: History) -> None:
        """Keeps the curves so far, for the next delivery."""
        self.history = history

    def deliver(self) -> None:
        """Opens the run if need be, and sends the points of `history` that MLflow lacks."""
        with self._lock, self.registry.reachable():
            self.run = self.run or self._open()
            self.log(
                [(name, value, int(point["step"])) for point in list(self.history) for name, value in point.items()]
            )

    def log(self, metrics: list[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        client = self.registry.client
        now = int(1000 * time.time())
        for name in {name for name, _, _ in metrics} - self._delivered.keys():
            known = client.get_metric_history(self.run_id, name) if name in self.run.data.metrics else []
            self._delivered[name] = {metric.step for metric in known}
        new = [
            Metric(name, value, now, step)
            for name, value, step in metrics
            if name != "step" and step not in self._delivered[name]
        ]
        for start in range(0, len(new), 10 * BATCH):
            client.log_batch(self.run_id, metrics=new[start : start + 10 * BATCH])
        for metric in new:
            self._delivered[metric.key].add(metric.step)

    @contextlib.contextmanager
    def live(self, observer: Observer) -> Iterator[None]:
        """Logs in the background. An outage never stops training: unsent points stay in the history for later."""
        was_down = False

        def attempt() -> None:
            nonlocal was_down
            try:
                self.deliver()
            except InputError:
                raise
            except StriateError:
                if not was_down:
                    observer.note("MLflow is not answering. Training goes on, and its curves are delivered later.")
                was_down = True

        attempt()
        with polling(attempt, DELIVERY_SECONDS):
            yield

    def end(self, status: str, error: str | None = None) -> None:
        with self.registry.reachable():
            self.registry.client.set_tag(self.run_id, "striate.status", status)
            if error:
                self.registry.client.set_tag(self.run_id, "striate.error", redact(error)[:2000])
            self.registry.client.set_terminated(
                self.run_id, {"failed": "FAILED", "pruned": "KILLED"}.get(status, "FINISHED")
            )

    def _open(self) -> Any:
        from mlflow.entities import Param

        client = self.registry.client
        experiment_id = self.registry.experiment(self.config.name)
        existing = client.search_runs([experiment_id], f"tags.`striate.identity` = '{self.identity}'", max_results=1)
        run = existing[0] if existing else client.create_run(experiment_id, tags=self._tags(), run_name=self._title())
        if run.info.status in ("FAILED", "KILLED"):
            client.update_run(run.info.run_id, "RUNNING")
        settings = public_settings(self.config)
        values = dotted(settings) | {f"examples.{split}": count for split, count in self.data.examples.items()}
        values |= self.more_params
        params = [Param(key, str(value)[:6000]) for key, value in values.items() if key not in run.data.params]
        for start in range(0, len(params), BATCH):
            client.log_batch(run.info.run_id, params=params[start : start + BATCH])
        client.log_text(run.info.run_id, yaml_text.dump(settings), "config.yaml")
        return run

    def _title(self) -> str:
        return f"{self.title} {time.strftime('%Y-%m-%d %H:%M:%S')}"

    def _tags(self) -> dict[str, str]:
        tags = {
            "striate.identity": self.identity,
            "striate.task": self.config.task,
            "striate.data_fingerprint": self.data.fingerprint,
            "striate.version": importlib.metadata.version("striate"),
            "mlflow.source.name": "striate run",
        }
        optional = {"mlflow.source.git.commit": _commit(), "mlflow.parentRunId": self.parent}
        return tags | {key: value for key, value in optional.items() if value}


def _commit() -> str | None:
    """Of Striate itself, when it runs from a checkout or was installed from a git URL."""
    if (ROOT / ".git").exists():
        with contextlib.suppress(OSError):
            return subprocess.run(
                ["git", "-C", ROOT, "rev-parse", "HEAD"], capture_output=True, text=True
            ).stdout.strip()
    origin = json.loads(importlib.metadata.distribution("striate").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
