"""Looks up a model's champion, and the earlier versions that the gate compares a new model with."""

import json
from dataclasses import dataclass
from typing import Any

from striate.components.core import version_files
from striate.pipeline.tracking import promotions
from striate.pipeline.tracking.promotions import Standing
from striate.pipeline.tracking.registry import IDENTITY_TAG, Registry


@dataclass(frozen=True)
class Summary:
    """The registry state that a fully cached run needs."""

    identities: list[str]  # of all versions
    champion: int | None
    candidate: int | None
    moves: int  # how many times the champion alias has moved


def summary(registry: Registry, name: str) -> Summary:
    def ask() -> list[Any]:
        with registry.reachable():
            now = promotions.standing(registry, name)
            identities = [version.tags.get(IDENTITY_TAG) for version in registry.versions(name)]
        return [identities, now.champion, now.candidate, len(now.history)]

    if not registry.workspace.has_store:
        return Summary([], None, None, 0)
    return Summary(*registry.cached(f"summary of {name}", ask))


def champion(registry: Registry, name: str) -> dict[str, Any] | None:
    """Its `version`, and the path of its `onnx` file."""
    if not (number := summary(registry, name).champion):
        return None
    return {"version": number, "onnx": str(registry.folder_of(f"{name}/{number}") / version_files.MODEL)}


def earlier_champions(now: Standing, versions: dict[int, Any], metric: str, direction: int) -> list[int]:
    """The earlier champions that scored higher than the current one."""
    promotion = now.last_promotion(now.champion) if now.champion else None
    if not promotion or promotion.by == "mlflow":
        return []
    out = now.rolled_back() | {promotion.version}
    if promotion.earlier_champions is not None:
        return [number for number in promotion.earlier_champions if number in versions.keys() - out]
    # Releases up to 0.3.0 recorded none. Their test scores are enough to choose which one to score again.
    numbers = {move.version for move in now.history} & (versions.keys() - out)
    scores = {number: versions[number].tags.get(f"test_{metric}") for number in numbers}
    ranked = sorted((direction * float(score), number) for number, score in scores.items() if score)
    return [number for _, number in ranked[-1:]]


def rolled_back_weights(registry: Registry, now: Standing, versions: dict[int, Any]) -> dict[str, int]:
    """The rolled-back versions, by the digest of their weights."""
    recorded = {move.version: move.weights for move in now.history if move.weights}
    by_digest = {}
    for number in sorted(now.rolled_back()):
        if number in recorded:
            by_digest[recorded[number]] = number
        elif number in versions:
            by_digest[registry.weights_digest(versions[number])] = number
    return by_digest


def carried_over(version: Any, now: Standing) -> list[int]:
    """The earlier champions that later models must still match after a manual promotion.

    Approving the candidate keeps them. Overriding the gate makes the version the new baseline.
    """
    has_passed = version.tags.get(promotions.STATUS_TAG) == "candidate"
    if has_passed and version.tags.get(promotions.JUDGED_AGAINST_TAG) == str(now.champion or "none"):
        return json.loads(version.tags[promotions.EARLIER_CHAMPIONS_TAG])
    return []
