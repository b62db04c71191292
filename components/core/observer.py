"""How a step tells the outside about its progress, without knowing who listens."""

from pathlib import Path


class Observer:
    """Ignores everything. The terminal and MLflow listen by overriding these."""

    def progress(self, done: float, total: float, detail: str = "") -> None:
        pass

    def note(self, text: str) -> None:
        pass

    def curves(self, history: list[dict[str, float]]) -> None:
        """The whole training history so far. Each point has a `step`."""

    def checkpoint(self, path: Path) -> None:
        pass


SILENT = Observer()
