"""An exported ONNX file, opened for use."""

import json
from pathlib import Path

import numpy as np
import onnxruntime

from striate.components import tasks
from striate.components.data.labels import Labels
from striate.configs.errors import InputError
from striate.configs.tasks import TASKS

FORMAT = "1"


class ModelFile:
    def __init__(self, path: Path, threads: int = 0) -> None:
        """`threads` is the intra-op thread count; 0 is one per core. Use 1 if several threads call at once."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise InputError(
                f"{path} cannot be loaded as ONNX: {str(error)[-200:]}", "Name a file that Striate exported."
            ) from None
        self.path = path
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        if (stated := self.metadata.get("striate_format")) != FORMAT:
            cure = "Upgrade Striate." if stated else "Name a file that Striate exported."
            raise InputError(f"{path} has the Striate format {stated}, not {FORMAT}.", cure)
        self.task: str = self.metadata["task"]
        if self.task not in TASKS:
            raise InputError(f"{path} does the task {self.task!r}, which is unknown.", "Upgrade Striate.")
        details = json.loads(self.metadata["details"])
        self.labels = tasks.labels_type(self.task).of(json.loads(self.metadata["classes"]), details)
        self.image_size: int = details["image_size"]
        self.views = TASKS[self.task].views
        self.input_names = [tensor.name for tensor in self.session.get_inputs()]
        self.output_names = [output.name for output in self.session.get_outputs()]

    def labels_as[TaskLabels: Labels](self, kind: type[TaskLabels]) -> TaskLabels:
        """`labels`, typed as the task's own subclass."""
        assert isinstance(self.labels, kind)
        return self.labels

    def run(self, *views: np.ndarray) -> dict[str, np.ndarray]:
        """The raw outputs for uint8 [N, H, W, 3], one for each input."""
        feeds = dict(zip(self.input_names, views, strict=True))
        return dict(zip(self.output_names, self.session.run(None, feeds), strict=True))
