"""One step of a run, ready to be looked up in the cache or built."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from striate.components.core.artifact import Artifact
from striate.components.core.step_result import StepResult
from striate.configs.schema import Config, dotted
from striate.pipeline.store.cache import CacheKey
from striate.pipeline.tracking.tracker import public_settings

NAMES = ("ingest", "preprocess", "features", "train", "export", "evaluate", "register")
# Settings that cannot change the output of the step whose section they are in.
UNKEYED = {"data.image_size", "data.max_unreadable", "train.checkpoint_seconds", "train.stall_seconds", "export.triton"}


@dataclass(frozen=True)
class Step[ResultType: StepResult]:
    result_type: type[ResultType]
    key: CacheKey
    build: Callable[[Path], ResultType]  # given an empty output folder
    is_current: Callable[[Artifact[ResultType]], bool] = lambda _: True  # a check beyond the key
    resumes: bool = False  # the build continues from what its last attempt left in the folder
    uses_tensorflow: bool = False

    @property
    def name(self) -> str:
        return self.result_type.step


def cache_key(config: Config, modules: Iterable[str], keys: list[str], inputs: dict[str, str]) -> CacheKey:
    """`modules` are those that the step imports. `keys` are whole sections, or single settings."""
    settings = {
        key: value
        for key, value in dotted(public_settings(config)).items()
        if key in keys or (key.partition(".")[0] in keys and key not in UNKEYED)
    }
    return CacheKey.of(modules, settings, inputs)
