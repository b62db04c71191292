"""The `champion` alias: its history, and how it is moved safely.

MLflow has neither transactions nor compare-and-set. So a move is first written as a pending tag, which is both a
write-ahead log and a lock that other workspaces wait for. Then the alias is set, and then the tag becomes history.
"""

import json
import shlex
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from striate.configs.errors import StriateError
from striate.pipeline.store.workspace import Workspace
from striate.pipeline.tracking.registry import CANDIDATE, CHAMPION, Registry
from striate.pipeline.tracking.secrets import redact

HISTORY_TAG = "striate.promotion."
PENDING_TAG = "striate.pending."
# Tags of a version.
STATUS_TAG = "striate.status"
JUDGED_AGAINST_TAG = "striate.judged_against"
EARLIER_CHAMPIONS_TAG = "striate.earlier_champions"

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"
CLAIM_SECONDS = 10.0  # a move takes milliseconds, so one that is pending for this long was killed
POLL_SECONDS = 0.1

Mover = Literal["gate", "promote", "rollback", "mlflow"]


class ChampionChanged(StriateError):
    """Someone else moved the alias first."""


@dataclass(frozen=True)
class Move:
    time: str
    version: int
    previous: int | None
    reason: str
    by: Mover
    weights: str | None = None  # their digest, which survives deletion of the version
    earlier_champions: list[int] | None = None  # versions that later models must match too; None if not recorded


@dataclass(frozen=True)
class Standing:
    """A model's aliases and history at one moment."""

    champion: int | None
    candidate: int | None
    history: list[Move]  # oldest first

    def rolled_back(self) -> set[int]:
        """The champions that were rolled back manually, and not restored since."""
        versions: set[int] = set()
        for index, move in enumerate(self.history):
            if move.previous and (move.by == "rollback" or (move.by != "gate" and move.version < move.previous)):
                versions.add(move.previous)
                versions |= {passed.version for passed in self.history[:index] if passed.version > move.version}
            versions.discard(move.version)
        return versions

    def last_promotion(self, version: int) -> Move | None:
        moves = [move for move in self.history if move.version == version and move.by != "rollback"]
        return moves[-1] if moves else None


def standing(registry: Registry, name: str) -> Standing:
    return _standing_of(registry.model(name))


def _standing_of(model: Any) -> Standing:
    if model is None:
        return Standing(None, None, [])
    champion, candidate = (int(model.aliases.get(alias, 0)) or None for alias in (CHAMPION, CANDIDATE))
    history = [
        _move_of({"time": key.removeprefix(HISTORY_TAG), **json.loads(text)})
        for key, text in sorted(model.tags.items())
        if key.startswith(HISTORY_TAG)
    ]
    last = history[-1].version if history else None
    if champion and champion != last:
        # A crash came between setting the alias and recording it, or someone moved the alias in MLflow itself.
        landed = [move for move in _pending(model).values() if move.version == champion]
        history.append(landed[0] if landed else Move(_time_after(history), champion, last, "set in MLflow", "mlflow"))
    return Standing(champion, candidate, history)


def _move_of(entry: dict[str, Any]) -> Move:
    entry.setdefault("by", "rollback" if entry["reason"] == "rollback" else "gate")  # as releases up to 0.3.0 wrote it
    return Move(**entry)


def _pending(model: Any) -> dict[str, Move]:
    return {key: _move_of(json.loads(text)) for key, text in sorted(model.tags.items()) if key.startswith(PENDING_TAG)}


def _time_after(history: list[Move]) -> str:
    """The current time, or just after the last move if another machine's clock was ahead. History sorts by it."""
    now = datetime.now(UTC).replace(tzinfo=None)
    earliest = datetime.strptime(history[-1].time, TIME_FORMAT) + timedelta(microseconds=1) if history else now
    return max(now, earliest).strftime(TIME_FORMAT)


def move(
    registry: Registry, version: Any, before: Standing, by: Mover, reason: str, earlier_champions: Iterable[int] = ()
) -> None:
    """Makes a version the champion. Raises ChampionChanged if the champion or history differs from `before`."""
    client = registry.client
    name = version.name
    number = int(version.version)
    weights = registry.weights_digest(version)
    entry = Move(_time_after(before.history), number, before.champion, reason, by, weights, list(earlier_champions))
    claim = f"{PENDING_TAG}{entry.time}-{uuid.uuid4().hex[:8]}"
    model = _claimed(registry, name, claim, entry)
    now = _standing_of(model)
    if (now.champion, len(now.history)) != (before.champion, len(before.history)):
        client.delete_registered_model_tag(name, claim)
        raise ChampionChanged(f"The champion of {name} has just changed, to version {now.champion}.", "Try again.")
    if before.history and HISTORY_TAG + now.history[-1].time not in model.tags:
        _record(registry, name, before.history[-1])
    for finished in _pending(model).keys() - {claim}:
        client.delete_registered_model_tag(name, finished)
    if now.candidate:  # it was judged against the outgoing champion
        client.delete_registered_model_alias(name, CANDIDATE)
    client.set_registered_model_alias(name, CHAMPION, str(number))
    _record(registry, name, entry)
    client.delete_registered_model_tag(name, claim)


def _claimed(registry: Registry, name: str, claim: str, entry: Move) -> Any:
    """Acquires the lock: returns the registered model once `claim` is the only pending move.

    Each process writes its claim before it reads the others', so of any two at least one sees the other. The later
    one then backs off until the earlier one is done.
    """
    client = registry.client
    first_seen: dict[str, float] = {}
    client.set_registered_model_tag(name, claim, json.dumps(asdict(entry)))
    while True:
        model = registry.model(name)
        claims = _pending(model)
        now = _standing_of(model)
        rivals = [key for key, other in claims.items() if key != claim and other not in now.history]
        if claim in claims and not rivals:
            return model
        for rival in rivals:
            if time.monotonic() - first_seen.setdefault(rival, time.monotonic()) >= CLAIM_SECONDS:
                client.delete_registered_model_tag(name, rival)
        if rivals and min(rivals) < claim:
            client.delete_registered_model_tag(name, claim)
        elif claim not in claims:
            client.set_registered_model_tag(name, claim, json.dumps(asdict(entry)))
        time.sleep(POLL_SECONDS)


def _record(registry: Registry, name: str, entry: Move) -> None:
    values = asdict(entry)
    registry.client.set_registered_model_tag(name, HISTORY_TAG + values.pop("time"), json.dumps(values))


def promote_command(name: str, version: int, workspace: Workspace) -> str:
    """The shell command that promotes a version manually, from any folder."""
    words = ["striate", "promote", f"{name}/{version}", "--workspace", workspace.location]
    if not workspace.owns_store:
        words += ["--tracking-uri", redact(workspace.tracking_uri)]
    return shlex.join(words)
