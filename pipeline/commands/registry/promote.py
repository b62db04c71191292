"""`striate promote`: makes a version the champion manually."""

from pathlib import Path
from typing import Any

from striate.components.core import version_files
from striate.configs.errors import InputError
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking import champions, promotions
from striate.pipeline.tracking.promotions import Mover, Standing
from striate.pipeline.tracking.registry import Registry

MAX_REASON = 1000


def promote(
    model: str, reason: str | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None
) -> int:
    """Makes NAME/version or NAME@alias the champion, whatever the gate said of it, and returns its version."""
    if len(reason or "") > MAX_REASON:
        raise InputError(f"The reason has more than {MAX_REASON} characters.", "Shorten it.")
    registry = Registry(Workspace(workspace, tracking_uri))
    version = registry.resolve(model)
    with registry.reachable():
        now = promotions.standing(registry, version.name)
        make_champion(registry, version, now, "promote", reason or "promoted by hand")
    return int(version.version)


def make_champion(registry: Registry, version: Any, now: Standing, by: Mover, reason: str) -> None:
    from striate.components.inference.model_file import ModelFile

    if int(version.version) == now.champion:
        return
    ModelFile(registry.folder(version) / version_files.MODEL)  # raises if the model cannot be loaded
    promotions.move(registry, version, now, by, reason, champions.carried_over(version, now))
    registry.client.set_model_version_tag(version.name, version.version, promotions.STATUS_TAG, "promoted")
    registry.client.set_tag(version.run_id, promotions.STATUS_TAG, "promoted")
