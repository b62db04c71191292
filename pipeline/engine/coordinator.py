"""How a multi-worker job's chief tells the others what to do, through the workspace that they share.

The chief keeps rewriting one file. A worker believes it only after seeing it change, so what an earlier job left
there is never obeyed; and the chief stays until every worker has answered.
"""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator
from typing import Any

from striate.components.core.polling import polling
from striate.components.core.storage import Store
from striate.components.train.cluster import Cluster
from striate.configs.errors import StriateError
from striate.configs.schema import Config
from striate.pipeline.engine.console import Console, import_tensorflow_quietly
from striate.pipeline.store.cache import Cache
from striate.pipeline.store.workspace import Workspace

BEAT_SECONDS = 0.5


class Coordinator:
    def __init__(self, cluster: Cluster, workspace: Workspace, config: Config) -> None:
        self.cluster = cluster
        self.workspace = workspace
        self.config = config
        self.store = Store(f"{workspace.location}/team/{config.name}")
        self.job = uuid.uuid4().hex
        self.order: dict[str, Any] = {}
        self._beats = itertools.count()

    @contextlib.contextmanager
    def leading(self) -> Iterator[None]:
        with polling(
            lambda: self.store.write("order", {"job": self.job, "beat": next(self._beats), **self.order}), BEAT_SECONDS
        ):
            try:
                yield
            except BaseException as error:
                self._stop({"error": str(error).partition("\n")[0] or type(error).__name__})
                raise
            self._stop({"error": None})

    def start(self, records_key: str, excluded_val_ids: set[str]) -> None:
        """Has the workers join in training, with the chief's own settings."""
        settings = self.config.model_dump(mode="json", include={"task", "seed", "model", "augment", "train"})
        if absent := self._tell({"records": records_key, "settings": settings, "learnt_val": sorted(excluded_val_ids)}):
            raise StriateError(
                f"Worker {absent[0]} did not join within {self.config.train.stall_seconds:g} s.",
                "Start the same command on every worker, with a workspace that they all share.",
            )

    def _stop(self, order: dict[str, Any]) -> None:
        if not self.order:
            self._tell(order)

    def _tell(self, order: dict[str, Any]) -> list[int]:
        """Returns the workers that never answered."""
        self.order = order
        deadline = time.monotonic() + self.config.train.stall_seconds
        while True:
            absent = [rank for rank in range(1, self.cluster.size) if self.store.read(f"answer-{rank}") != self.job]
            if not absent or time.monotonic() > deadline:
                return absent
            time.sleep(BEAT_SECONDS)

    def follow(self, console: Console) -> None:
        """All that a worker other than the chief does: wait, and train its share if there is training to do."""
        console.say(f"Worker {self.cluster.rank} of {self.cluster.size} is waiting for the chief.")
        last = self.store.read("order")
        heard = time.monotonic()
        while True:
            time.sleep(BEAT_SECONDS)
            if (order := self.store.read("order")) and order != last:
                last = order
                heard = time.monotonic()
                if "records" in order or "error" in order:
                    break
            elif time.monotonic() - heard > self.config.train.stall_seconds:
                raise StriateError(
                    f"The chief has not written to {self.workspace.location} "
                    f"for {self.config.train.stall_seconds:g} s.",
                    "Start the same command on worker 0, with a workspace that all workers share.",
                )
        records = (
            Cache(self.workspace, self.config.name).find("preprocess", order["records"]) if "records" in order else None
        )
        self.store.write(f"answer-{self.cluster.rank}", order["job"])
        if order.get("error"):
            raise StriateError(f"The chief failed: {order['error']}")
        if records:
            import_tensorflow_quietly()
            from striate.components.train.step import train

            told = Config.model_validate(order["settings"])
            sections = told.model, told.augment, told.train, told.seed
            train(*sections, records, records.folder, observer=console, excluded_val_ids=set(order["learnt_val"]))
