"""The cache of finished steps, keyed by their settings, inputs, code and library versions."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from striate.components.core.artifact import Artifact, digest, read_json, write_json
from striate.components.core.files import some
from striate.components.core.step_result import StepResult
from striate.pipeline.store.code_key import code_and_libraries
from striate.pipeline.store.workspace import Workspace

MANIFEST = "manifest.json"
FORMAT = 1


@dataclass(frozen=True)
class CacheKey:
    """All that a step's output depends on."""

    settings: dict[str, Any]  # by dotted key
    inputs: dict[str, str]  # hashes, by a description that reads well before "changed"
    code: dict[str, str]
    libraries: dict[str, str]

    @classmethod
    def of(cls, modules: Iterable[str], settings: dict[str, Any], inputs: dict[str, str]) -> Self:
        return cls(settings, inputs, *code_and_libraries(modules))

    @property
    def digest(self) -> str:
        return digest(asdict(self))

    @property
    def method(self) -> str:
        """A digest of the key without its inputs: settings, code and libraries."""
        return digest([self.settings, self.code, self.libraries])

    def changes_since(self, before: CacheKey) -> str:
        changed = {
            kind: [name for name in now | getattr(before, kind) if now.get(name) != getattr(before, kind).get(name)]
            for kind, now in asdict(self).items()
        }
        changed["libraries"] = [f"the version of {name}" for name in changed["libraries"]]
        return f"{some(name for names in changed.values() for name in names)} changed"


class Cache:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.root = workspace.root
        self.remote = workspace.remote
        self.record = f"latest/{name}.json"
        # Each step's cache key in this model's last run.
        self.latest = (self.remote.read(self.record) if self.remote else _readable(self.root / self.record)) or {}

    def find[ResultType: StepResult](self, kind: type[ResultType], key: str) -> Artifact[ResultType] | None:
        """An artifact is valid only if all of its files exist with their recorded sizes."""
        name = f"artifacts/{kind.step}/{key}"
        if (cached := _complete(self.root / name, kind)) or not (
            self.remote and self.remote.read(f"{name}/{MANIFEST}")
        ):
            return cached
        self.remote.download(name, list(self.remote.listing(name)), self.root / name)
        return _complete(self.root / name, kind)

    def last[ResultType: StepResult](self, kind: type[ResultType]) -> Artifact[ResultType] | None:
        """The step's output in this model's last run."""
        return self.find(kind, CacheKey(**self.latest[kind.step]).digest) if kind.step in self.latest else None

    def earlier[ResultType: StepResult](self, kind: type[ResultType], now: CacheKey) -> Artifact[ResultType] | None:
        """The step's last output, if it was made in the same way from other inputs."""
        is_alike = kind.step in self.latest and CacheKey(**self.latest[kind.step]).method == now.method
        return self.last(kind) if is_alike else None

    def reason(self, step: str, now: CacheKey) -> str:
        if step not in self.latest:
            return "first run"
        before = CacheKey(**self.latest[step])
        return "its last output is missing or out of date" if before.digest == now.digest else now.changes_since(before)

    def build[ResultType: StepResult](
        self, kind: type[ResultType], now: CacheKey, component: Callable[[Path], ResultType], resumes: bool = False
    ) -> Artifact[ResultType]:
        """A step that `resumes` finds what its last attempt left in the output folder."""
        name = f"artifacts/{kind.step}/{now.digest}"
        folder = self.root / name
        unfinished = self.root / f"{name}.unfinished"
        if not resumes:
            shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True, exist_ok=True)
        if resumes and self.remote:
            self.remote.download(f"{name}.unfinished", list(self.remote.listing(f"{name}.unfinished")), unfinished)
        try:
            result = component(unfinished)
        except BaseException:
            if not resumes:
                shutil.rmtree(unfinished, ignore_errors=True)
            raise
        write_json(
            unfinished / MANIFEST,
            {"format": FORMAT, **asdict(now), "facts": result.as_json(), "files": _sizes(unfinished)},
        )
        if self.remote:
            files = [path.relative_to(unfinished).as_posix() for path in unfinished.rglob("*") if path.is_file()]
            self.remote.upload(unfinished, [file for file in files if file != MANIFEST], name)
            self.remote.upload(unfinished, [MANIFEST], name)
            self.remote.remove(f"{name}.unfinished")
        shutil.rmtree(folder, ignore_errors=True)
        unfinished.rename(folder)
        return Artifact(folder, now.digest, kind.model_validate(read_json(folder / MANIFEST)["facts"]))

    def keep(self, file: Path) -> None:
        """Uploads a file of an unfinished step to a remote workspace. A checkpoint replaces the one before it."""
        if self.remote:
            name = file.parent.relative_to(self.root).as_posix()
            older = [other for other in self.remote.listing(name) if other.startswith("checkpoint")]
            self.remote.upload(file.parent, [file.name], name)
            for other in older:
                if file.name.startswith("checkpoint") and other != file.name:
                    self.remote.remove(f"{name}/{other}")

    def remember(self, step: str, now: CacheKey) -> None:
        if self.latest.get(step) != asdict(now):
            self.latest[step] = asdict(now)
            (self.root / self.record).parent.mkdir(exist_ok=True)
            write_json(self.root / self.record, self.latest)
            if self.remote:
                self.remote.write(self.record, self.latest)


def model_names(workspace: Workspace) -> list[str]:
    """The names of the models that have run in a workspace."""
    files = (
        workspace.remote.listing("latest") if workspace.remote else [path.name for path in workspace.latest.glob("*")]
    )
    return sorted(file.removesuffix(".json") for file in files if file.endswith(".json"))


def _complete[ResultType: StepResult](folder: Path, kind: type[ResultType]) -> Artifact[ResultType] | None:
    manifest = _readable(folder / MANIFEST)
    if not manifest or manifest["format"] != FORMAT or _sizes(folder) != manifest["files"]:
        return None
    return Artifact(folder, folder.name, kind.model_validate(manifest["facts"]))


def _readable(path: Path) -> Any:
    try:
        return read_json(path)
    except OSError, ValueError:
        return None


def _sizes(folder: Path) -> dict[str, int]:
    """Bytes by file; for each subfolder, their sum."""
    return {
        entry.name: sum(_sizes(Path(entry.path)).values()) if entry.is_dir() else entry.stat().st_size
        for entry in os.scandir(folder)
        if not entry.name.startswith((MANIFEST, "."))
    }
