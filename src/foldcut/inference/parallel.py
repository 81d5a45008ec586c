"""Runs the windows of one long sequence in parallel, on idle cores.

Each window still runs on one thread, so the result is bit-identical, and the threads share one copy of the weights.
ONNX Runtime's own threads would need a second copy, and wait for each other at every operator on a busy machine.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, Token
from itertools import pairwise

_MAX_CORES = 4  # each window in flight takes about 300 MB
_core_count = ContextVar("core_count", default=1)


def use_cores(count: int) -> Token[int]:
    """Return a context manager within which `map_in_parallel` uses up to `count` cores."""
    return _core_count.set(min(count, _MAX_CORES))


def map_in_parallel[Item, Output](function: Callable[[Item], Output], items: Sequence[Item]) -> Iterator[Output]:
    """Yield `function(item)` for each of `items` in order, computed in groups of one item for each core.

    The remainder is spread over the groups: on two cores, three items at once take as long as one and a half.
    """
    core_count = _core_count.get()
    if core_count == 1 or len(items) <= 1:
        yield from map(function, items)
        return
    group_count = max(len(items) // core_count, 1)
    edges = [index * len(items) // group_count for index in range(group_count + 1)]
    for start, end in pairwise(edges):
        with ThreadPoolExecutor(end - start, "foldcut") as threads:
            outputs = list(threads.map(function, items[start:end]))
        yield from outputs
