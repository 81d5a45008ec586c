"""The graph server: the one process that owns the GPU, and only runs graphs on it.

One thread runs the queued batches, oldest first. A thread for each connection receives batches and sends outputs in the
meantime. graph_client.py describes the protocol.
"""

import contextlib
import functools
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.errors import FoldcutError

from .device import CudaError
from .graph_client import Batch, Session, open_stream, send_message
from .sessions import OUT_OF_MEMORY_CAUSE


@dataclass
class GraphServerStatistics:
    """Totals since the server started."""

    request_count: int = 0
    """The batches that workers sent."""
    run_count: int = 0
    """The runs of a graph, after merging."""
    graph_seconds: float = 0.0
    """The wall time of those runs."""
    other_cpu_seconds: float = 0.0
    """The process's CPU time outside those runs, including start-up."""
    esm_precision: str = ""
    """The precision of ESM-2 in seqnet's graph, once that is open."""


@dataclass(eq=False)
class _Request:
    session: Session
    outputs: list[str] | None
    batch: Batch
    future: Future[list[Floats]] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.size = len(next(iter(self.batch.inputs.values())))
        shapes = [(name, values.shape[1:]) for name, values in self.batch.inputs.items()]
        self.merge_key: Hashable = (id(self.session), *(self.outputs or ()), *shapes)


class GraphServer:
    """Serves sessions on the Unix socket at `address`, from daemon threads."""

    def __init__(self, address: str) -> None:
        self._sessions: dict[str, Session | CudaError] = {}
        self._open_lock = threading.Lock()
        self._queue: list[_Request] = []
        self._queue_changed = threading.Condition()
        self._statistics = GraphServerStatistics()
        self._graph_cpu_seconds = 0.0
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        for target in (self._accept_connections, self._run_queue):
            threading.Thread(target=target, daemon=True).start()

    def get_statistics(self) -> GraphServerStatistics:
        """Return a copy of the totals so far."""
        precisions = (getattr(session, "esm_precision", "") for session in list(self._sessions.values()))
        return replace(
            self._statistics,
            other_cpu_seconds=time.process_time() - self._graph_cpu_seconds,
            esm_precision=max(precisions, default=""),
        )

    def _accept_connections(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._serve_connection, args=(connection,), daemon=True).start()

    def _serve_connection(self, connection: socket.socket) -> None:
        disconnected = contextlib.suppress(EOFError, OSError, pickle.UnpicklingError)  # the worker was killed
        with disconnected, connection, open_stream(connection) as stream:
            key = pickle.load(stream)
            send_message(stream, key in self._sessions)
            factory, outputs, batches = pickle.load(stream)
            session = self._get_session(key, factory)
            if isinstance(session, FoldcutError):
                send_message(stream, session)
            else:
                self._serve_requests(stream, [_Request(session, outputs, batch) for batch in batches])

    def _serve_requests(self, stream: IO[bytes], requests: list[_Request]) -> None:
        with self._queue_changed:
            self._queue += requests
            self._queue_changed.notify()
        try:
            while requests:
                future = requests.pop(0).future
                send_message(stream, response := future.exception() or future.result())
                if isinstance(response, CudaError) and str(response) != OUT_OF_MEMORY_CAUSE:
                    os._exit(1)  # most CUDA errors leave the context unusable, so the parent starts a new process
        except OSError:
            with self._queue_changed:
                self._queue = [request for request in self._queue if request not in requests]

    def _get_session(self, key: str, factory: Callable[[], Session]) -> Session | FoldcutError:
        with contextlib.nullcontext() if key in self._sessions else self._open_lock:
            if key not in self._sessions:
                try:
                    self._sessions[key] = factory()
                except CudaError as error:  # cached, since opening takes seconds and would fail again
                    self._sessions[key] = error
                except Exception as error:
                    return _to_foldcut_error(error)
        return self._sessions[key]

    def _run_queue(self) -> None:
        while True:
            self._run_requests(self._take_requests())

    def _take_requests(self) -> list[_Request]:
        """Remove and return the oldest request, with the others that fit in its batch."""
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: self._queue)
            oldest = self._queue.pop(0)
            requests, capacity = [oldest], oldest.batch.max_size - oldest.size
            for request in list(self._queue):
                if request.size <= capacity and request.batch.max_size and request.merge_key == oldest.merge_key:
                    self._queue.remove(request)
                    requests.append(request)
                    capacity -= request.size
        return requests

    def _run_requests(self, requests: list[_Request]) -> None:
        oldest, is_merged = requests[0], len(requests) > 1
        try:
            inputs = oldest.batch.inputs
            if is_merged:
                inputs = {name: np.concatenate([item.batch.inputs[name] for item in requests]) for name in inputs}
            start_time, start_cpu_time = time.perf_counter(), time.thread_time()
            outputs = oldest.session.run(oldest.outputs, inputs)
            self._graph_cpu_seconds += time.thread_time() - start_cpu_time
            self._statistics.graph_seconds += time.perf_counter() - start_time
        except Exception as error:
            for request in requests:
                request.future.set_exception(_to_foldcut_error(error))
            return
        self._statistics.request_count += len(requests)
        self._statistics.run_count += 1
        start = 0
        for request in requests:
            rows = slice(start, start := start + request.size)
            request.future.set_result([values[rows] for values in outputs] if is_merged else outputs)


def _to_foldcut_error(error: Exception) -> FoldcutError:
    """Return `error` as one that can be pickled, which ONNX Runtime's cannot."""
    return error if isinstance(error, FoldcutError) else CudaError(f"{type(error).__name__}: {str(error)[:200]}")


@functools.cache
def _get_server(address: str) -> GraphServer:
    return GraphServer(address)


def ensure_graph_server(address: str) -> GraphServerStatistics:
    """Start this process's server at `address` unless it is running, and return its statistics."""
    return _get_server(address).get_statistics()
