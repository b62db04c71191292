"""Coordinates the chief and the workers of a multi-worker job, through their shared workspace.

The chief rewrites one file as a heartbeat. A worker acts on it only after seeing it change, so a file left by an
earlier job is ignored. The chief waits until every worker has acknowledged.
"""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator
from typing import Any

from striate.components.core.libraries import import_tensorflow
from striate.components.core.polling import polling
from striate.components.core.storage import Store
from striate.components.preprocess.result import PreprocessResult
from striate.components.train.cluster import Cluster
from striate.configs.errors import StriateError
from striate.configs.schema import Config
from striate.pipeline.engine.console import Console
from striate.pipeline.store import user_code
from striate.pipeline.store.cache import Cache
from striate.pipeline.store.features import feature_store
from striate.pipeline.store.workspace import Workspace

HEARTBEAT_SECONDS = 0.5


class Coordinator:
    def __init__(self, cluster: Cluster, workspace: Workspace, config: Config) -> None:
        self.cluster = cluster
        self.workspace = workspace
        self.config = config
        self.store = Store(f"{workspace.location}/team/{config.name}")
        self.job = uuid.uuid4().hex
        self.message: dict[str, Any] = {}
        self._beats = itertools.count()

    @contextlib.contextmanager
    def as_chief(self) -> Iterator[None]:
        with polling(
            lambda: self.store.write("message", {"job": self.job, "beat": next(self._beats), **self.message}),
            HEARTBEAT_SECONDS,
        ):
            try:
                yield
            except BaseException as error:
                self._stop({"error": str(error).partition("\n")[0] or type(error).__name__})
                raise
            self._stop({"error": None})

    def start(self, config: Config, records_key: str, excluded_val_ids: set[str]) -> None:
        """Tells the workers to start training, with the chief's settings."""
        settings = config.model_dump(mode="json", include={"task", "seed", "features", "model", "augment", "train"})
        if absent := self._broadcast(
            {"records": records_key, "settings": settings, "excluded_val_ids": sorted(excluded_val_ids)}
        ):
            raise StriateError(
                f"Worker {absent[0]} did not join within {self.config.train.stall_seconds:g} s.",
                "Start the same command on every worker, with a workspace that they all share.",
            )

    def _stop(self, message: dict[str, Any]) -> None:
        if not self.message:
            self._broadcast(message)

    def _broadcast(self, message: dict[str, Any]) -> list[int]:
        """Returns the workers that never answered."""
        self.message = message
        deadline = time.monotonic() + self.config.train.stall_seconds
        while True:
            absent = [rank for rank in range(1, self.cluster.size) if self.store.read(f"answer-{rank}") != self.job]
            if not absent or time.monotonic() > deadline:
                return absent
            time.sleep(HEARTBEAT_SECONDS)

    def as_worker(self, console: Console) -> None:
        """The main loop of a non-chief worker: wait for the chief, then train if there is training to do."""
        console.say(f"Worker {self.cluster.rank} of {self.cluster.size} is waiting for the chief.")
        last = self.store.read("message")
        heard = time.monotonic()
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            if (message := self.store.read("message")) and message != last:
                last = message
                heard = time.monotonic()
                if "records" in message or "error" in message:
                    break
            elif time.monotonic() - heard > self.config.train.stall_seconds:
                raise StriateError(
                    f"The chief has not written to {self.workspace.location} "
                    f"for {self.config.train.stall_seconds:g} s.",
                    "Start the same command on worker 0, with a workspace that all workers share.",
                )
        records = (
            Cache(self.workspace, self.config.name).find(PreprocessResult, message["records"])
            if "records" in message
            else None
        )
        self.store.write(f"answer-{self.cluster.rank}", message["job"])
        if message.get("error"):
            raise StriateError(f"The chief failed: {message['error']}")
        if records:
            chief_config = Config.model_validate(message["settings"])
            user_code.make_importable(chief_config.model.backbone, chief_config.train.loss)
            import_tensorflow()
            from striate.components.train.build import setup_for
            from striate.components.train.step import train

            train(
                setup_for(chief_config, records.result),
                records,
                records.folder,
                observer=console,
                excluded_val_ids=set(message["excluded_val_ids"]),
                store=feature_store(self.workspace, chief_config),
            )
