"""Runs cancellable blocking calls from asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_EXECUTOR = ThreadPoolExecutor(256, "foldcut-wait")  # asyncio's default executor is too small for I/O-bound calls.


async def run_in_thread[T](function: Callable[[], T], cancel: Callable[[], None]) -> T:
    """Return `function()`, run in a thread. If the awaiting task is cancelled, call `cancel` to stop it."""
    try:
        return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, function)
    except asyncio.CancelledError:
        cancel()
        raise
