"""Bounds the total size of the stream responses that clients have not yet read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from foldcut.core.limits import MIB

from .admission import MAX_QUEUED_BYTES

_MAX_EXEMPT_BYTES = MIB // 4  # A smaller new response is always buffered, so stalled clients cannot starve others.


@dataclass(eq=False)
class BufferedResponse:
    """One serialized response. `content` is None after eviction."""

    content: bytes | None


class ResponseBuffer:
    """Past MAX_QUEUED_BYTES, evicts the oldest responses that gRPC is not already sending."""

    def __init__(self) -> None:
        self.buffered_bytes = 0
        self._evictable: dict[BufferedResponse, None] = {}  # oldest first

    @contextmanager
    def track(self, response: BufferedResponse) -> Iterator[None]:
        """Count `response` against the limit until the block ends."""
        size = len(response.content or b"")
        self.buffered_bytes += size
        while self.buffered_bytes > MAX_QUEUED_BYTES and self._evictable:
            self._evict(next(iter(self._evictable)))
        self._evictable[response] = None
        if self.buffered_bytes > MAX_QUEUED_BYTES and size > _MAX_EXEMPT_BYTES:
            self._evict(response)
        try:
            yield
        finally:
            self._evict(response)

    def take_content(self, response: BufferedResponse) -> bytes | None:
        """Protect `response` from eviction and return its content, or None if it has been evicted."""
        self._evictable.pop(response, None)
        return response.content

    def _evict(self, response: BufferedResponse) -> None:
        self.buffered_bytes -= len(self.take_content(response) or b"")
        response.content = None
