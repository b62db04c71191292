"""What the features step returns."""

from typing import ClassVar

from striate.components.core.step_result import StepResult

KEYS = "keys.txt"  # the store's files that the run reads, which `striate gc` keeps


class FeaturesResult(StepResult):
    """Counts of views. All are zero for a network that has nothing to cache."""

    step: ClassVar = "features"

    computed: int = 0
    reused: int = 0
    postponed: int = 0  # for want of disk or time; training computes them as it goes

    def sentence(self) -> str:
        postponed = f" Training computes the other {self.postponed} as it goes." if self.postponed else ""
        return f"Computed the features of {self.computed} views, and found {self.reused} in the cache.{postponed}"
