"""The CLI's commands as functions, with `create_model` and `load_model`. Each is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from striate.pipeline.commands.check import check as check
    from striate.pipeline.commands.embed import embed as embed
    from striate.pipeline.commands.ensemble import ensemble as ensemble
    from striate.pipeline.commands.gc import gc as gc
    from striate.pipeline.commands.init import init as init
    from striate.pipeline.commands.inspect import inspect as inspect
    from striate.pipeline.commands.predict import predict as predict
    from striate.pipeline.commands.registry.compare import compare as compare
    from striate.pipeline.commands.registry.promote import promote as promote
    from striate.pipeline.commands.registry.rollback import rollback as rollback
    from striate.pipeline.commands.registry.status import status as status
    from striate.pipeline.commands.registry.ui import ui as ui
    from striate.pipeline.commands.run import run as run
    from striate.pipeline.commands.serve import serve as serve
    from striate.pipeline.commands.sweep import sweep as sweep
    from striate.pipeline.keras_models import create_model as create_model
    from striate.pipeline.keras_models import load_model as load_model

KERAS_FUNCTIONS = ("create_model", "load_model")
COMMANDS = ("run", "check", "init", "sweep", "ensemble", "predict", "serve", "embed", "inspect", "gc")
REGISTRY_COMMANDS = ("status", "compare", "promote", "rollback", "ui")
MODULES = {
    **{verb: f"commands.{verb}" for verb in COMMANDS},
    **{verb: f"commands.registry.{verb}" for verb in REGISTRY_COMMANDS},
    **dict.fromkeys(KERAS_FUNCTIONS, "keras_models"),
}


def __getattr__(verb: str) -> Any:
    if verb not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {verb!r}")
    if verb in KERAS_FUNCTIONS:
        from striate.components.core.libraries import import_tensorflow

        import_tensorflow()  # checks Keras's backend
    return getattr(importlib.import_module(f"{__name__}.{MODULES[verb]}"), verb)
