"""The verbs of the `striate` command, as plain functions. Each is imported on first use, to start fast."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from striate.pipeline.checker import check as check
    from striate.pipeline.collection import gc as gc
    from striate.pipeline.comparison import compare as compare
    from striate.pipeline.embedding import embed as embed
    from striate.pipeline.ensembling import ensemble as ensemble
    from striate.pipeline.history import promote as promote
    from striate.pipeline.history import rollback as rollback
    from striate.pipeline.history import status as status
    from striate.pipeline.inspection import inspect as inspect
    from striate.pipeline.prediction import predict as predict
    from striate.pipeline.runner import run as run
    from striate.pipeline.search import sweep as sweep
    from striate.pipeline.serving.app import serve as serve
    from striate.pipeline.starter import init as init
    from striate.pipeline.viewer import ui as ui

MODULES = {
    "run": "runner",
    "check": "checker",
    "init": "starter",
    "predict": "prediction",
    "ui": "viewer",
    "serve": "serving.app",
    "compare": "comparison",
    "sweep": "search",
    "ensemble": "ensembling",
    "embed": "embedding",
    "inspect": "inspection",
    "status": "history",
    "promote": "history",
    "rollback": "history",
    "gc": "collection",
}


def __getattr__(verb: str) -> Any:
    if verb not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {verb!r}")
    return getattr(importlib.import_module(f"{__name__}.{MODULES[verb]}"), verb)
