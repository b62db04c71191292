"""`striate rollback`: go back to an earlier champion."""

from pathlib import Path

from striate.configs.errors import InputError
from striate.pipeline.commands.registry.promote import make_champion
from striate.pipeline.store.workspace import DEFAULT, Workspace
from striate.pipeline.tracking import promotions
from striate.pipeline.tracking.registry import Registry


def rollback(name: str, to: int | None = None, workspace: str | Path = DEFAULT, tracking_uri: str | None = None) -> int:
    """Makes the previous champion, or the version `to`, the champion, and returns it. Repeating goes further back."""
    registry = Registry(Workspace(workspace, tracking_uri))
    current = int(registry.resolve(f"{name}@champion").version)
    with registry.reachable():
        now = promotions.standing(registry, name)
        if not to and (promotion := now.last_promotion(current)):
            to = promotion.previous
        if not to:
            raise InputError(f"{name} had no champion before version {current}.", "Name a version with --to.")
        make_champion(registry, registry.resolve(f"{name}/{to}"), now, "rollback", "rollback")
    return to
