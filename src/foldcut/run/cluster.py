"""The worker pool on a Dask cluster.

Each thread of a Dask worker runs its batches in a child process, so an input that crashes kills only that child. If it
killed the Dask worker, the scheduler would retry it on three more, and fail every task that was queued with it.
"""

import functools
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

from foldcut.core.config import RuntimeConfig
from foldcut.core.envelope import Envelope
from foldcut.errors import SetupError, UnavailableError
from foldcut.io.sources import get_source_paths, to_in_memory_source
from foldcut.methods.registry import MethodSpec
from foldcut.version import VERSION

from .gpu import process_batch_with_gpu, replace_runtime, select_device
from .memory import get_memory_guard
from .pool import Pool, run_with_crash_isolation
from .tasks import Task, attach_sources, process_batch, run_without_sources
from .worker import WorkerDiedError, WorkerProcess

_MAX_BATCHES_IN_FLIGHT = 8192
_SIZE_REFRESH_SECONDS = 5.0

_thread_state = threading.local()


class ClusterPool(Pool):
    """The workers of a Dask scheduler."""

    batch_cost, batch_size = 400.0, 64  # a task costs the scheduler a few milliseconds

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise SetupError("--scheduler needs Dask: install foldcut with its `cluster` extra") from None
        try:
            self._client = Client(address, set_as_default=False, timeout=60)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot connect to the Dask scheduler at {address}: {error}") from None
        self._executor = self._client.get_executor(pure=False)  # type: ignore[no-untyped-call]
        self._storage_is_shared, self._refresh_time = True, 0.0
        super().__init__(1, _MAX_BATCHES_IN_FLIGHT)
        self._refresh_size()

    def _refresh_size(self) -> None:
        """Refresh `size` from the scheduler's count of worker threads."""
        if time.monotonic() > self._refresh_time + _SIZE_REFRESH_SECONDS:
            self._refresh_time = time.monotonic()
            self.size = max(sum(self._client.nthreads().values()), 1)  # type: ignore[no-untyped-call]

    def execute(self, tasks: Sequence[Task]) -> list[Envelope]:
        """Return an envelope for each of `tasks`. Files are sent by path, or as bytes once a worker cannot read one."""
        envelopes = self._run_remotely(tasks) if self._storage_is_shared else None
        if envelopes is None:
            self._storage_is_shared = False
            envelopes = self._run_remotely([replace(task, source=to_in_memory_source(task.source)) for task in tasks])
        assert envelopes is not None
        return attach_sources(tasks, envelopes)

    def _run_remotely(self, tasks: Sequence[Task]) -> list[Envelope] | None:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            future = self._executor.submit(_process_if_readable, list(tasks), VERSION)
            envelopes: list[Envelope] | None = future.result()
            self._refresh_size()
        except KilledWorker:
            raise WorkerDiedError("the Dask worker crashed or ran out of memory") from None
        except (CancelledError, OSError) as error:
            raise UnavailableError(f"the connection to the Dask scheduler was lost: {error!r}") from None
        return envelopes

    def close(self) -> None:
        """Disconnect from the scheduler, which drops this run's tasks."""
        super().close()
        self._client.close()  # type: ignore[no-untyped-call]


def _process_if_readable(tasks: list[Task], version: str) -> list[Envelope] | None:
    """Return the envelopes of `tasks`, or None if this Dask worker cannot read one of their files."""
    if version != VERSION:
        raise SetupError(f"a Dask worker has foldcut {VERSION}, and the client has {version}")
    if not all(os.access(path, os.R_OK) for task in tasks for path in get_source_paths(task.source)):
        return None
    _enforce_dask_memory_limit()
    tasks = [replace_runtime(task, device=_select_device(task.job.runtime, task.method_spec)) for task in tasks]
    return run_without_sources(run_with_crash_isolation, _process_in_child, tasks)


def _enforce_dask_memory_limit() -> None:
    """Extend this Dask worker's limit to its child processes. Dask itself enforces it only under a nanny."""
    from distributed import get_worker

    worker = get_worker()
    if worker.nanny and (max_bytes := worker.memory_manager.memory_limit):
        get_memory_guard(os.getpid()).add_process_limit("the Dask worker's --memory-limit", max_bytes)


@functools.lru_cache(maxsize=16)
def _select_device(runtime: RuntimeConfig, spec: MethodSpec) -> str:
    """Return this machine's device for the method of `spec`. A cluster's run is taken to be long."""
    return select_device(runtime, [spec])


def _process_in_child(tasks: Sequence[Task]) -> list[Envelope]:
    if not hasattr(_thread_state, "child"):
        _thread_state.child = WorkerProcess()
    child: WorkerProcess = _thread_state.child
    if any(task.job.runtime.device == "cuda" for task in tasks):
        return process_batch_with_gpu(tasks, child)
    return child.call(run_without_sources, process_batch, tasks)
