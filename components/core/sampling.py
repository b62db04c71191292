"""Choosing some of a data set's examples."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator


def stratified_sample[Item](items: Iterable[Item], count: int, stratum_of: Callable[[Item], Hashable]) -> list[Item]:
    """Up to `count` items, one from each stratum in turn, so that even a short prefix covers every stratum."""
    turns: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
    return sorted(items, key=lambda item: next(turns[stratum_of(item)]))[:count]
