"""Failures that users can act on. They are shown as a short message, never as a traceback."""


class StriateError(Exception):
    """Says what went wrong, naming the file where there is one, and then how to put it right."""

    exit_code = 1

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause}\n{cure}" if cure else cause)


class InputError(StriateError):
    """The config or the data is at fault."""

    exit_code = 2


class StoreError(StriateError):
    """MLflow's store cannot be reached, or has lost files."""


class WorkspaceBusy(StriateError):
    """Another run holds the workspace's lock."""

    exit_code = 4


class Diverged(StriateError):
    """The loss is no longer a number."""


class Pruned(StriateError):
    """A sweep has given up on this trial."""
