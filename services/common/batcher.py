"""Dynamic batching: concurrent tasks are grouped, up to a budget of residues, and sent to a worker pool."""

import asyncio
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from foldcut.core.envelope import Envelope
from foldcut.run.pool import Pool
from foldcut.run.tasks import Task

from . import telemetry

_EnvelopeFuture = asyncio.Future[Envelope]


@dataclass
class _RequestQueue:
    waiting: OrderedDict[_EnvelopeFuture, tuple[Task, float]] = field(default_factory=OrderedDict)
    """Each task with its enqueue time."""
    running_batches: int = 0


class Batcher:
    """Runs the tasks of `service_name` on `pool`, in batches of up to `batch_residues`.

    A batch starts as soon as a worker is free, so batching adds no latency. Tasks over `large_residues` have a
    separate queue, and neither queue may occupy every worker.
    """

    def __init__(self, service_name: str, pool: Pool, batch_residues: int, large_residues: int) -> None:
        self._pool, self._batch_residues, self._large_residues = pool, batch_residues, large_residues
        self._queues = _RequestQueue(), _RequestQueue()
        self._queue_wait = telemetry.QUEUE_WAIT.labels(service_name)
        self._batch_size = telemetry.BATCH_SIZE.labels(service_name)
        self._read_seconds = telemetry.STAGE_SECONDS.labels(service_name, "read")
        self._method_seconds = telemetry.STAGE_SECONDS.labels(service_name, "method")

    async def run(self, task: Task) -> Envelope:
        """Return the envelope of `task`. Cancellation dequeues it, or stops a batch that has no other waiter."""
        queue = self._queues[task.source.estimated_length > self._large_residues]
        future: _EnvelopeFuture = asyncio.get_running_loop().create_future()
        queue.waiting[future] = task, time.monotonic()
        self._dispatch_batches()
        try:
            return await future
        finally:
            queue.waiting.pop(future, None)

    def _dispatch_batches(self) -> None:
        for queue, other_queue in self._queues, reversed(self._queues):
            max_batches = self._pool.size - max(other_queue.running_batches, 1)
            while queue.running_batches < max_batches and (batch := self._dequeue_batch(queue)):
                self._start_batch(queue, batch)

    def _dequeue_batch(self, queue: _RequestQueue) -> dict[_EnvelopeFuture, Task]:
        batch: dict[_EnvelopeFuture, Task] = {}
        residue_count, now = 0, time.monotonic()
        while queue.waiting:
            future, (task, enqueue_time) = next(iter(queue.waiting.items()))
            if not future.cancelled():
                residue_count += task.source.estimated_length
                if batch and residue_count > self._batch_residues:
                    break
                batch[future] = task
                self._queue_wait.observe(now - enqueue_time)
            del queue.waiting[future]
        return batch

    def _start_batch(self, queue: _RequestQueue, batch: dict[_EnvelopeFuture, Task]) -> None:
        queue.running_batches += 1
        self._batch_size.observe(len(batch))
        start_time = time.monotonic()
        pool_future = self._pool.submit(list(batch.values()))
        futures, awaited_futures = list(batch), set(batch)

        def cancel_if_abandoned(future: _EnvelopeFuture) -> None:
            awaited_futures.discard(future)
            if future.cancelled() and not awaited_futures:
                pool_future.cancel()

        def finish_batch(batch_future: asyncio.Future[list[Envelope]]) -> None:
            queue.running_batches -= 1
            self._dispatch_batches()
            if not batch_future.cancelled():
                self._resolve_futures(batch_future, futures, time.monotonic() - start_time)

        for future in futures:
            future.add_done_callback(cancel_if_abandoned)
        asyncio.wrap_future(pool_future).add_done_callback(finish_batch)

    def _resolve_futures(
        self, batch_future: asyncio.Future[list[Envelope]], futures: list[_EnvelopeFuture], batch_seconds: float
    ) -> None:
        error = batch_future.exception()
        envelopes = [] if error else batch_future.result()
        method_seconds = sum(envelope.method_seconds for envelope in envelopes)
        self._method_seconds.inc(method_seconds)
        self._read_seconds.inc(max(batch_seconds - method_seconds, 0))
        for index, future in enumerate(futures):
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
            else:
                future.set_result(envelopes[index])
