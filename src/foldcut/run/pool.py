"""Worker pools, which turn a batch of tasks into envelopes. A batch that kills its worker is retried task by task."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self

from foldcut.core.envelope import Envelope

from .backends import get_backend
from .gpu import get_gpu_process, process_batch_with_gpu
from .tasks import (
    GetBackend,
    Task,
    attach_sources,
    process_batch,
    process_batch_on_cores,
    run_without_sources,
    should_use_idle_cores,
)
from .worker import CancellationToken, WorkerDiedError, WorkerMemoryError, WorkerProcess

ExecuteBatch = Callable[[Sequence[Task]], list[Envelope]]

_CANCEL_GRACE_SECONDS = 1.0  # before a cancelled batch's worker is killed: about what a new one needs to load

_memory_retry_lock = threading.Lock()


def run_with_crash_isolation(execute: ExecuteBatch, tasks: Sequence[Task]) -> list[Envelope]:
    """Return `execute(tasks)`. If the worker dies, retry task by task, and fail only a task that kills it alone."""
    try:
        return execute(tasks) if tasks else []
    except WorkerDiedError:
        return [_run_alone(execute, task) for task in tasks]


def _run_alone(execute: ExecuteBatch, task: Task) -> Envelope:
    try:
        try:
            return execute([task])[0]
        except WorkerMemoryError:
            # Another worker's retry may have taken the memory, so the last attempts do not overlap.
            with _memory_retry_lock:
                return execute([task])[0]
    except WorkerDiedError as error:
        return Envelope.from_error(task.source, error)


class Pool(ABC):
    """Runs batches on `size` workers. Each of its threads, of which there are `max_threads`, waits on one batch."""

    batch_cost = 100.0
    """The target for a batch's work, in milliseconds of one core."""
    batch_size = 32
    max_batch_growth = 1
    """The factor by which batches may grow in a long run, where dispatch costs more than an unbalanced tail."""

    def __init__(self, size: int, max_threads: int | None = None) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(max_threads or size, "foldcut")

    @abstractmethod
    def execute(self, tasks: Sequence[Task]) -> list[Envelope]:
        """Return an envelope for each of `tasks`, or raise WorkerDiedError if they kill their worker."""

    def submit(self, tasks: Sequence[Task]) -> Future[list[Envelope]]:
        """Queue `tasks` as one batch, and return the future of their envelopes."""
        return self._threads.submit(self.run, tasks)

    def run(self, tasks: Sequence[Task]) -> list[Envelope]:
        """Run `tasks` as one batch, and return their envelopes."""
        return run_with_crash_isolation(self.execute, tasks)

    def close(self) -> None:
        """Cancel the batches that have not started."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ThreadPool(Pool):
    """Runs batches in this process, on the backends from `get_backend`. It suits waiting on servers."""

    def __init__(self, size: int, get_backend: GetBackend = get_backend) -> None:
        super().__init__(size)
        self._get_backend = get_backend

    def execute(self, tasks: Sequence[Task]) -> list[Envelope]:
        """Return an envelope for each of `tasks`, computed on the calling thread."""
        return process_batch(tasks, self._get_backend)


class _CancellableBatch(Future[list[Envelope]]):
    """A future that can be cancelled while it runs. It then fails with DeadlineError, once its worker is free."""

    def __init__(self) -> None:
        super().__init__()
        self.token = CancellationToken()

    def cancel(self) -> bool:
        is_cancelled = super().cancel()
        if self.running():
            timer = threading.Timer(_CANCEL_GRACE_SECONDS, self.token.cancel)
            timer.daemon = True
            timer.start()
            self.add_done_callback(lambda _: timer.cancel())
        return is_cancelled

    def run_work(self, work: Callable[[], list[Envelope]]) -> None:
        if not self.set_running_or_notify_cancel():
            return
        try:
            self.set_result(work())
        except Exception as error:
            self.set_exception(error)


class ProcessPool(Pool):
    """Runs batches in worker processes, since reading and decoding hold the GIL."""

    def __init__(self, size: int, *, feed_gpu: bool = False, max_cores_per_batch: int = 1) -> None:
        """Start `size` workers, and with `feed_gpu` the GPU's process too.

        A costly batch that arrives while every worker is idle uses up to `max_cores_per_batch` cores.
        """
        super().__init__(size)
        self._max_cores_per_batch = max_cores_per_batch
        self._feeds_gpu = feed_gpu
        self._workers = [WorkerProcess() for _ in range(size)]
        self._idle_workers = deque(self._workers)  # taken from the right: the last one used is still in the cache
        self._idle_count = threading.Semaphore(size)
        self._acquire_lock = threading.Lock()
        self._batches: weakref.WeakSet[_CancellableBatch] = weakref.WeakSet()
        if feed_gpu:
            get_gpu_process()  # it starts while the workers do
            self.batch_cost *= 128  # about 32 human sequences, so that a batch has several of each padded length
            self.batch_size *= 4
            self.max_batch_growth = 4
        else:
            self.max_batch_growth = 12

    def submit(self, tasks: Sequence[Task]) -> Future[list[Envelope]]:
        """Queue `tasks` as one batch, and return the future of their envelopes. It can be cancelled while it runs."""
        batch = _CancellableBatch()
        self._batches.add(batch)
        execute = partial(self.execute, token=batch.token)
        self._threads.submit(batch.run_work, partial(run_with_crash_isolation, execute, tasks))
        return batch

    def submit_to_all_workers(self, tasks: Sequence[Task]) -> list[Future[list[Envelope]]]:
        """Run `tasks` on every worker, so that each loads its models, and return a future for each worker.

        A failure of the GPU raises CudaError, whereas other batches would be run on the CPU.
        """
        execute = partial(self._execute_on_worker, cpu_fallback=False)
        return [self._threads.submit(execute, worker, tasks) for worker in self._workers]

    def execute(self, tasks: Sequence[Task], token: CancellationToken | None = None) -> list[Envelope]:
        """Return the envelopes of `tasks` from the first idle worker. `token` cancels the call."""
        with self._idle_count:
            worker, core_count = self._acquire_worker(tasks)
            try:
                envelopes = self._execute_on_worker(worker, tasks, token, core_count)
            except BaseException:
                self._idle_workers.appendleft(worker)  # it may have to load its models again, so the others go first
                raise
            self._idle_workers.append(worker)
            return envelopes

    def _acquire_worker(self, tasks: Sequence[Task]) -> tuple[WorkerProcess, int]:
        """Remove an idle worker for `tasks`, and return it with the number of cores that it may use."""
        with self._acquire_lock:
            if self._max_cores_per_batch > 1 and len(self._idle_workers) == self.size and should_use_idle_cores(tasks):
                worker = self._workers[0]  # always the same, since it keeps the memory that several windows take
                self._idle_workers.remove(worker)
                return worker, self._max_cores_per_batch
            return self._idle_workers.pop(), 1

    def _execute_on_worker(
        self,
        worker: WorkerProcess,
        tasks: Sequence[Task],
        token: CancellationToken | None = None,
        core_count: int = 1,
        *,
        cpu_fallback: bool = True,
    ) -> list[Envelope]:
        if self._feeds_gpu:
            return process_batch_with_gpu(tasks, worker, token, cpu_fallback=cpu_fallback)
        return attach_sources(
            tasks, worker.call(run_without_sources, process_batch_on_cores, tasks, core_count, token=token)
        )

    def close(self) -> None:
        """Kill the workers, and cancel this pool's batches. The GPU's process stays, for other pools."""
        super().close()
        for batch in list(self._batches):
            batch.token.cancel()
            batch.cancel()
        for worker in self._workers:
            worker.close()
