"""One streaming call: reads items under backpressure, and writes each response as soon as it is ready."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from foldcut.core.limits import MIB
from foldcut.errors import FoldcutError, InputError, OverloadedError
from foldcut.remote.protocol import RpcSpec, encode_error

from .admission import MAX_QUEUED_BYTES, Admission
from .call_limiter import CallContext, CallLimiter
from .instrumentation import CallObserver
from .response_buffer import BufferedResponse, ResponseBuffer
from .service import parse_request

_MAX_ID_LENGTH = 4096  # characters; an id stays in memory even if its response is evicted
_MAX_QUEUE_FRACTION = 0.25  # for one stream
_MAX_UNREAD_BYTES = 4 * MIB  # of one stream's responses, past which its items are not read


@dataclass(frozen=True)
class StreamResources:
    """The state that all streams of a service share."""

    rpc: RpcSpec
    admission: Admission
    process_request: Callable[[Any, str, CallContext], Awaitable[Any]]
    """Returns the response to a request, given its item's id and its call."""
    response_buffer: ResponseBuffer = field(default_factory=ResponseBuffer)
    call_limiter: CallLimiter = field(default_factory=CallLimiter)


@dataclass
class _Item:
    content: bytes
    """Released after processing, so that a slow reader retains only responses."""
    id: str = ""
    rejection: str = ""
    """The reason, if admission failed."""
    is_released: bool = False


class Stream:
    """Serves the call `context`. A client that stops reading blocks only its own stream, and holds no queue slot."""

    def __init__(self, resources: StreamResources, context: CallContext, observer: CallObserver) -> None:
        self._resources, self._context, self._observer = resources, context, observer
        self._write_lock = asyncio.Lock()
        self._capacity_freed = asyncio.Event()
        self._pending_count = self._request_bytes = self._unread_bytes = 0

    async def run(self) -> None:
        """Respond to every item. Raises OverloadedError without a free slot, or a grouped error on eviction."""
        with self._resources.call_limiter.acquire_slot():
            async with asyncio.TaskGroup() as task_group:
                while await self._start_next_item(task_group):
                    pass

    async def _start_next_item(self, task_group: asyncio.TaskGroup) -> bool:
        while not self._has_capacity():
            self._capacity_freed.clear()
            await self._capacity_freed.wait()
        content = await self._resources.call_limiter.read_message(self._context, lambda: not self._pending_count)
        if content is None:
            return False
        item = _Item(content)
        try:
            await self._resources.admission.acquire(len(content))
        except OverloadedError as error:
            item.rejection = str(error)
        self._request_bytes += len(content)
        self._pending_count += 1
        # Clean up in a callback, since a task that is cancelled before it starts never reaches a `finally`.
        task_group.create_task(self._serve_item(item)).add_done_callback(lambda _: self._finish_item(item))
        return True

    def _has_capacity(self) -> bool:
        return (
            self._pending_count < max(int(self._resources.admission.capacity * _MAX_QUEUE_FRACTION), 1)
            and self._request_bytes < MAX_QUEUED_BYTES * _MAX_QUEUE_FRACTION
            and self._unread_bytes < _MAX_UNREAD_BYTES
        )

    async def _serve_item(self, item: _Item) -> None:
        response = BufferedResponse(self._serialize(item, await self._observer.observe(lambda: self._process(item))))
        self._release_request(item)
        size = len(response.content or b"")
        self._unread_bytes += size
        with self._resources.response_buffer.track(response):
            async with self._write_lock:
                content = self._resources.response_buffer.take_content(response)
                if content is None:
                    content = self._serialize(item, OverloadedError("unread response evicted; send the item again"))
                await self._context.write(content)
        self._unread_bytes -= size

    async def _process(self, item: _Item) -> Any:
        message = parse_request(self._resources.rpc, item.content)
        item.id = message.id[:_MAX_ID_LENGTH]
        if len(message.id) > _MAX_ID_LENGTH:
            raise InputError(f"id has {len(message.id):,} characters, over the limit of {_MAX_ID_LENGTH:,}")
        if item.rejection:
            raise OverloadedError(item.rejection)
        return await self._resources.process_request(message.request, item.id, self._context)

    def _serialize(self, item: _Item, response: Any) -> bytes:
        fields = {"error": encode_error(response)} if isinstance(response, FoldcutError) else {"response": response}
        return bytes(self._resources.rpc.response(id=item.id, **fields).SerializeToString())

    def _release_request(self, item: _Item) -> None:
        if not (item.is_released or item.rejection):
            self._resources.admission.release(len(item.content))
        self._request_bytes -= len(item.content)
        item.content, item.is_released = b"", True
        self._capacity_freed.set()

    def _finish_item(self, item: _Item) -> None:
        self._pending_count -= 1
        self._release_request(item)
