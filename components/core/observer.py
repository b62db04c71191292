"""The observer interface through which a step reports its progress."""

from pathlib import Path

History = list[dict[str, int | float]]  # the training curves: each point has a `step` and some named values


class Observer:
    """A no-op base class. The terminal and MLflow observers override its methods."""

    def progress(self, done: float, total: float, detail: str = "") -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def curves(self, history: History) -> None:
        """The whole training history so far."""

    def checkpoint(self, path: Path) -> None:
        pass


SILENT = Observer()
