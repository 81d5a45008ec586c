"""Chooses the device for a job, and runs batches whose graphs go to the one process that owns the GPU."""

import atexit
import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from foldcut.core.chain import Chain
from foldcut.core.config import Databases, RuntimeConfig
from foldcut.core.envelope import Envelope
from foldcut.core.options import PredictionOptions
from foldcut.errors import SetupError
from foldcut.inference.device import CudaError, resolve_device
from foldcut.io.sources import ChainSource
from foldcut.methods.registry import FEATURES_SPEC, MethodSpec

from .job import JobConfig
from .tasks import Task, attach_sources, process_batch, run_without_sources
from .worker import CancellationToken, WorkerDiedError, WorkerProcess

if TYPE_CHECKING:
    from foldcut.inference.graph_server import GraphServerStatistics

_MAX_RESTARTS = 3
_TEST_SEQUENCE = "MTYKLILNGKTLKGETTTEAVDAATAEKVFKQYANDNGVDGEWTYDDATKTFTVTE"  # protein G's B1 domain

_start_lock = threading.Lock()
log = logging.getLogger(__name__)


def gains_from_gpu(spec: MethodSpec) -> bool:
    """Return whether the method of `spec` spends nearly all of its time in graphs, as those that run ESM-2 do.

    For a structure, reading and decoding are too large a part for a GPU to be a safe choice.
    """
    return spec.uses_gpu and spec.input_kind == "sequence"


def select_device(runtime: RuntimeConfig, specs: Collection[MethodSpec]) -> str:
    """Return `cpu` or `cuda` for running the methods in `specs` on the device that `runtime` requests.

    `auto` probes the GPU only if one of the methods gains from it, and takes it only if those methods then work on it.

    Raises:
        SetupError: The device is `cuda`, and is unusable.
    """
    is_auto = runtime.device == "auto"
    gpu_specs = frozenset(spec for spec in specs if (gains_from_gpu(spec) if is_auto else spec.uses_gpu))
    if runtime.servers or (is_auto and not gpu_specs) or resolve_device(runtime.device) == "cpu":
        return "cpu"
    try:
        _open_methods(replace(runtime, device="cuda", databases=Databases()), gpu_specs)
    except SetupError as error:
        if not is_auto:
            raise
        log.warning("device auto chose cpu, since the GPU failed: %s", error)
        return "cpu"
    return "cuda"


@functools.lru_cache(maxsize=16)
def _open_methods(runtime: RuntimeConfig, specs: frozenset[MethodSpec]) -> None:
    """Run a short chain through each method, which opens and verifies its graphs in the GPU's process."""
    coordinates = np.outer(np.arange(len(_TEST_SEQUENCE)), [3.8, 0.0, 0.0]).astype(np.float32)
    source = ChainSource("test", "test", Chain("test", _TEST_SEQUENCE, coordinates=coordinates))
    jobs = [
        JobConfig(runtime=runtime, features_only=True)
        if spec == FEATURES_SPEC
        else JobConfig(PredictionOptions(spec.name), runtime)
        for spec in specs
    ]
    with contextlib.closing(WorkerProcess()) as worker:
        process_batch_with_gpu([Task(job, source) for job in jobs], worker, cpu_fallback=False)


class GpuProcess:
    """The process that runs the graph server. It is restarted a few times if it dies."""

    def __init__(self) -> None:
        self._address = f"\0foldcut-{os.urandom(16).hex()}"  # an abstract socket, which leaves no file behind
        self._worker = WorkerProcess(may_kill_for_memory=False)
        self._lock = threading.Lock()
        self._start_count = 0

    def ensure_running(self) -> str:
        """Start the graph server unless it is running, and return its address. Raise CudaError if it keeps dying."""
        with self._lock:
            if not (self._start_count and self._worker.pid):
                if self._start_count > _MAX_RESTARTS:
                    raise CudaError(f"the GPU's process has died {self._start_count} times")
                self._start_count += 1
                self.get_statistics()
        return self._address

    def get_statistics(self) -> GraphServerStatistics:
        """Return the graph server's totals, starting it if necessary."""
        try:
            return self._worker.call(_ensure_graph_server, self._address)
        except WorkerDiedError as error:
            raise CudaError(f"the GPU's process is not running: {error}") from None

    def close(self) -> None:
        """Kill the process."""
        self._worker.close()


def _ensure_graph_server(address: str) -> GraphServerStatistics:
    from foldcut.inference.graph_server import ensure_graph_server  # it imports ONNX Runtime, so only in the child

    return ensure_graph_server(address)


def get_gpu_process() -> GpuProcess:
    """Return the GPU's process. A program has only one, since a GPU in exclusive mode admits no second."""
    with _start_lock:
        return _start_gpu_process(os.getpid())


@functools.cache
def _start_gpu_process(_pid: int) -> GpuProcess:
    """Start the process. It is cached by `_pid`, since a forked child must not share its parent's pipes."""
    process = GpuProcess()
    atexit.register(process.close)
    return process


def process_batch_with_gpu(
    tasks: Sequence[Task],
    worker: WorkerProcess | None = None,
    token: CancellationToken | None = None,
    *,
    cpu_fallback: bool = True,
) -> list[Envelope]:
    """Return `process_batch(tasks)`, with the graphs of the tasks for `cuda` run in the GPU's process.

    Args:
        tasks: The batch.
        worker: The process that does everything but run those graphs; by default this one.
        token: Cancels the call to `worker`.
        cpu_fallback: Whether to run the same graphs on the CPU if the GPU fails, instead of raising CudaError.
    """

    def call(function: Callable[..., list[Envelope]], *arguments: Any) -> list[Envelope]:
        if worker is None:
            return function(*arguments)
        return attach_sources(tasks, worker.call(run_without_sources, function, *arguments, token=token))

    try:
        return call(_process_with_graph_server, tasks, get_gpu_process().ensure_running())
    except CudaError as error:
        if not cpu_fallback:
            raise
        _warn_of_fallback(str(error))
    return call(process_batch, [replace_runtime(task, device="cpu", padded=True) for task in tasks])


def replace_runtime(task: Task, **changes: Any) -> Task:
    """Return `task` with `changes` made to its job's RuntimeConfig."""
    return replace(task, job=replace(task.job, runtime=replace(task.job.runtime, **changes)))


def _process_with_graph_server(tasks: Sequence[Task], address: str) -> list[Envelope]:
    from foldcut.inference.graph_client import use_graph_server

    with use_graph_server(address):
        return process_batch(tasks)


@functools.lru_cache(maxsize=16)
def _warn_of_fallback(cause: str) -> None:
    log.warning("batches that fail on the GPU are run on the CPU: %s", cause)
