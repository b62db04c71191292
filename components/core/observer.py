"""How a step tells the outside about its progress, without knowing who listens."""

from pathlib import Path

History = list[dict[str, int | float]]  # the training curves: each point has a `step` and some named values


class Observer:
    """Ignores everything. The terminal and MLflow listen by overriding these."""

    def progress(self, done: float, total: float, detail: str = "") -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def curves(self, history: History) -> None:
        """The whole training history so far."""

    def checkpoint(self, path: Path) -> None:
        pass


SILENT = Observer()
