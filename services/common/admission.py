"""Admission control: bounds the number and the total size of a service's requests."""

import asyncio
from collections import deque

from foldcut.core.limits import MAX_MESSAGE_BYTES
from foldcut.errors import OverloadedError

MAX_QUEUED_BYTES = 4 * MAX_MESSAGE_BYTES
"""Applies separately to admitted requests, to requests awaiting admission, and to unread responses."""


class Admission:
    """A semaphore for `capacity` requests and MAX_QUEUED_BYTES, whose waiters are served first in, first out."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.in_flight = 0
        self._admitted_bytes = 0
        self._waiting_bytes = 0
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def in_flight_bytes(self) -> int:
        """The total size of the admitted and the waiting requests."""
        return self._admitted_bytes + self._waiting_bytes

    def check_capacity(self) -> None:
        """Raise OverloadedError if a request of any size would have to wait."""
        if self._waiters or self.in_flight >= self.capacity:
            raise self._build_rejection()

    def acquire_nowait(self, size: int) -> None:
        """Admit a request of `size` bytes, or raise OverloadedError if it would have to wait."""
        if self._waiters or not self._try_acquire(size):
            raise self._build_rejection()

    async def acquire(self, size: int) -> None:
        """Wait to admit a request of `size` bytes. Raises OverloadedError if MAX_QUEUED_BYTES are already waiting."""
        if not self._waiters and self._try_acquire(size):
            return
        if self._waiting_bytes + size > MAX_QUEUED_BYTES:
            raise self._build_rejection()
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((size, waiter))
        self._waiting_bytes += size
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                self._wake_waiters()
            else:
                self.release(size)
            raise
        finally:
            self._waiting_bytes -= size

    def release(self, size: int) -> None:
        """Release a request that was admitted with `size` bytes."""
        self.in_flight -= 1
        self._admitted_bytes -= size
        self._wake_waiters()

    def _build_rejection(self) -> OverloadedError:
        return OverloadedError(f"the queue is full, with {self.in_flight} requests in flight; try again later")

    def _try_acquire(self, size: int) -> bool:
        has_capacity = self.in_flight < self.capacity and self._admitted_bytes + size <= MAX_QUEUED_BYTES
        if has_capacity:
            self.in_flight += 1
            self._admitted_bytes += size
        return has_capacity

    def _wake_waiters(self) -> None:
        while self._waiters:
            size, waiter = self._waiters[0]
            if not waiter.cancelled():
                if not self._try_acquire(size):
                    return
                waiter.set_result(None)
            self._waiters.popleft()
