"""The interfaces that a task implements, and how its code is found. The table of tasks is configs/tasks.py.

A task's folder has a module for each interface, because they run in different places and feed different cache keys:

    __init__.py     LABELS     its `Labels`
    data.py         READER     a `Reader`, for ingest and the Beam workers
    training.py     LEARNER    a `Learner`, for training and export; it may import TensorFlow, as an audit may
    prediction.py   PREDICTOR  a `Predictor`, for `predict` and `serve`
    evaluation.py   EVALUATOR  an `Evaluator`, for the evaluate step, the gate and `compare`
    audit.py        AUDIT      optional: finds faults in the data with the task's own network, for `check`
"""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from striate.components.data.dataset import Finding
    from striate.components.data.labels import Labels
    from striate.components.tasks.evaluator import Evaluator
    from striate.components.tasks.learner import Learner
    from striate.components.tasks.predictor import Predictor
    from striate.components.tasks.reader import Reader

Part = Literal["data", "training", "prediction", "evaluation", "audit"]


def module_name(task: str, part: Part) -> str:
    return f"{__name__}.{task}.{part}"


def labels_type(task: str) -> type[Labels]:
    return importlib.import_module(f"{__name__}.{task}").LABELS


def reader_for(task: str) -> Reader[Any]:
    return importlib.import_module(module_name(task, "data")).READER()


def learner_type(task: str) -> type[Learner]:
    return importlib.import_module(module_name(task, "training")).LEARNER


def predictor_type(task: str) -> type[Predictor]:
    return importlib.import_module(module_name(task, "prediction")).PREDICTOR


def evaluator_type(task: str) -> type[Evaluator[Any]]:
    return importlib.import_module(module_name(task, "evaluation")).EVALUATOR


def audit_for(task: str) -> Callable[..., list[Finding]] | None:
    """It takes a learner with a pretrained backbone, each example with its record, and an observer."""
    name = module_name(task, "audit")
    return importlib.import_module(name).AUDIT if importlib.util.find_spec(name) else None
