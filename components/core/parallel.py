"""Work on many files at once, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Pillow, NumPy and onnxruntime release the GIL. Beyond this many threads, the code that holds it is the bottleneck.
THREADS = min(16, CORES)


def parallel_map[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
    """An ordered `map` on a thread pool, with a bounded number of results in flight."""
    with ThreadPoolExecutor(THREADS) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * THREADS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
