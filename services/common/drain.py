"""Graceful shutdown of a gRPC server.

`Server.stop` sends GOAWAY and lets running handlers finish, but cancels each call that gRPC has received and not yet
dispatched to a handler. gRPC cannot send GOAWAY without stopping, so `stop` is called once there is no such call.
"""

import asyncio
import os
import select
import stat
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health

from .servicer import Servicer

_POLL_INTERVAL_SECONDS = 0.05
_MAX_WAIT_FRACTION = 0.8  # of the grace period; a saturated server is never quiescent, and needs the rest to finish
_DISPATCH_ITERATIONS = 8  # More event loop iterations than lie between gRPC's completion event and the handler.


class CallCounter(grpc.GenericRpcHandler):
    """Counts every dispatched call, and handles none. It must be the server's first handler."""

    def __init__(self) -> None:
        self.call_count = 0

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> None:
        """Count the call that `handler_call_details` describes, and return None to pass it to the next handler."""
        self.call_count += 1


class HealthServicer(health.aio.HealthServicer):  # type: ignore[misc]
    """The standard health service, whose otherwise endless Watch streams end with `shutdown_event`."""

    def __init__(self) -> None:
        super().__init__()
        self.shutdown_event = asyncio.Event()

    async def Watch(self, request: Any, context: Any) -> None:
        """Stream the status of the service in `request` to the call `context`, until shutdown."""
        async with asyncio.TaskGroup() as task_group:
            watch_task = task_group.create_task(super().Watch(request, context))
            await self.shutdown_event.wait()
            watch_task.cancel()


async def drain_server(
    server: grpc.aio.Server, counter: CallCounter, servicers: Sequence[Servicer], grace: float
) -> None:
    """Complete the calls that have reached `server`, end its idle streams, and stop it.

    `counter` and `servicers` are the server's handlers. Calls still running after `grace` seconds are cancelled.
    """
    start_time = time.monotonic()
    while time.monotonic() < start_time + _MAX_WAIT_FRACTION * grace and not await _is_quiescent(counter):
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    stop_task = asyncio.create_task(server.stop(max(start_time + grace - time.monotonic(), 0)))
    while not stop_task.done():
        await asyncio.wait([stop_task], timeout=_POLL_INTERVAL_SECONDS)
        if await _is_quiescent(counter):
            for servicer in servicers:
                servicer.evict_idle_streams()
    await stop_task


async def _is_quiescent(counter: CallCounter) -> bool:
    """Return whether no received data waits in the kernel, in one of gRPC's threads or in the event loop."""
    call_count = counter.call_count
    # Each check runs twice: it is not atomic, so work may pass between two threads unobserved.
    for has_backlog in _has_readable_socket, _has_runnable_thread, _has_readable_socket, _has_runnable_thread:
        if has_backlog():
            return False
        for _ in range(_DISPATCH_ITERATIONS):
            await asyncio.sleep(0)
        if counter.call_count != call_count:
            return False
    return True


def _has_readable_socket() -> bool:
    """Return whether a socket of this process has unread data, or a connection to accept."""
    descriptors = select.poll()
    for name in os.listdir("/dev/fd"):
        if int(name) > 2:  # Standard input may be a socket that nothing reads.
            descriptors.register(int(name), select.POLLIN)
    for descriptor, events in descriptors.poll(0):
        with suppress(OSError):  # The descriptor has been closed.
            if events & select.POLLIN and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                return True
    return False


def _has_runnable_thread() -> bool:
    """Return whether another thread is running, or waiting for a core or a page. It is False without /proc."""
    for path in Path("/proc/self/task").glob("*/stat"):
        with suppress(OSError):  # The thread has ended.
            is_runnable = path.read_bytes().rpartition(b") ")[2].startswith((b"R", b"D"))
            if is_runnable and int(path.parent.name) != threading.get_native_id():
                return True
    return False
