"""The training curves as TensorBoard logs: `tracking.tensorboard=true`."""

import shutil
import time
from typing import Any

from striate.components.core.libraries import import_tensorflow
from striate.components.core.observer import History
from striate.configs.schema import Config
from striate.pipeline.store.workspace import Workspace

EVENTS = "events.out.tfevents.striate"
FINISHED = ".finished"  # marks a log that has the whole history


class TensorBoardLog:
    """One folder for each training. A resumed one writes its log afresh, so no step is in it twice."""

    def __init__(self, workspace: Workspace, config: Config, train_key: str) -> None:
        self.workspace = workspace
        self.name = f"tensorboard/{config.name}/{config.model.backbone.replace(':', '.')}-{train_key[:8]}"
        self.folder = workspace.root / self.name
        self._writer: Any = None
        self._written = 0  # points of the history

    def record(self, history: History) -> None:
        """Appends the points that are new."""
        import_tensorflow()
        import tensorflow as tf

        event = tf.compat.v1.Event
        if not self._writer:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            self._writer = tf.io.TFRecordWriter(str(self.folder / EVENTS))
            self._writer.write(event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for point in history[self._written :]:
            values = [{"tag": name, "simple_value": value} for name, value in point.items() if name != "step"]
            scalars = event(wall_time=time.time(), step=int(point["step"]), summary={"value": values})
            self._writer.write(scalars.SerializeToString())
        self._written = len(history)
        self._writer.flush()

    def finish(self, history: History) -> str:
        """Completes the log, even if the training was cached, and returns where it is."""
        if self._writer or not (self.folder / FINISHED).exists():
            self.record(history)
            self._writer.close()
            if self.workspace.remote:
                self.workspace.remote.upload(self.folder, [EVENTS], self.name)
            (self.folder / FINISHED).touch()
        return f"{self.workspace.location}/{self.name}"
