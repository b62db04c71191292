"""Calls a function at intervals while a library holds the main thread."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def polling(action: Callable[[], None], seconds: float = 0.5) -> Iterator[None]:
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
