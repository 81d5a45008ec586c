"""Bounds the number of open calls, by evicting idle ones."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc

from foldcut.errors import OverloadedError, UnavailableError

CallContext = grpc.aio.ServicerContext[bytes, bytes]

MAX_OPEN_CALLS = 512
_LIMIT_MESSAGE = f"the limit of {MAX_OPEN_CALLS} open calls was reached"


class CallLimiter:
    """Allows MAX_OPEN_CALLS calls. There is no idle timeout: a call is evicted only when its slot is needed."""

    def __init__(self) -> None:
        self._open_count = 0
        self._pending_reads: dict[asyncio.Timeout, Callable[[], bool]] = {}  # oldest first
        self._eviction_reason = ""

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        """Hold a slot. Raises OverloadedError if none is free and no call is idle."""
        if self._open_count >= MAX_OPEN_CALLS and not self.evict_idle_call(_LIMIT_MESSAGE):
            raise OverloadedError(f"{_LIMIT_MESSAGE}; try again later")
        self._open_count += 1
        try:
            yield
        finally:
            self._open_count -= 1

    def evict_idle_call(self, reason: str) -> bool:
        """Evict the longest-idle call, with `reason` in its error, and return whether there was one."""
        idle_read = next((timeout for timeout, is_idle in self._pending_reads.items() if is_idle()), None)
        if idle_read:
            self._eviction_reason = reason
            del self._pending_reads[idle_read]
            idle_read.reschedule(0)
        return idle_read is not None

    async def read_message(self, context: CallContext, is_idle: Callable[[], bool] = lambda: True) -> bytes | None:
        """Return the next message of the call `context`, or None after the last.

        While `is_idle` returns true the waiting call may be evicted, which raises UnavailableError.
        """
        try:
            async with asyncio.timeout(None) as timeout:
                self._pending_reads[timeout] = is_idle
                try:
                    content = await context.read()
                finally:
                    self._pending_reads.pop(timeout, None)
        except TimeoutError:
            raise UnavailableError(f"idle call evicted: {self._eviction_reason}") from None
        return content if isinstance(content, bytes) else None
