"""Failures that users can act on. They are shown as a short message, never as a traceback."""


class StriateError(Exception):
    """The message gives the cause, naming the file where there is one, and then the fix."""

    exit_code = 1

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause}\n{cure}" if cure else cause)


class InputError(StriateError):
    """The config or the data is at fault."""

    exit_code = 2


class ReadFault(StriateError):
    """A file exists but an I/O error prevented reading it. The data itself may be fine."""

    def __init__(self, path: object, error: OSError) -> None:
        self.cause = error.strerror or str(error) or type(error).__name__
        super().__init__(f"{path} cannot be read: {self.cause}.", "Check its permissions and storage, and run again.")


class StoreError(StriateError):
    """MLflow's store cannot be reached, or has lost files."""


class WorkspaceBusy(StriateError):
    """Another run holds the workspace's lock."""

    exit_code = 4


class Diverged(StriateError):
    """The loss or its gradient is not finite."""


class Pruned(StriateError):
    """A sweep stopped this trial early."""
