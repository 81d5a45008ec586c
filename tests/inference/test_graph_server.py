"""The graph server merges the batches of its clients, and returns each client's own outputs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from foldcut.inference.device import CudaError
from foldcut.inference.graph_client import Batch, open_on_device, run_batches, use_graph_server
from foldcut.inference.graph_server import GraphServer
from foldcut.inference.sessions import OUT_OF_MEMORY_CAUSE

from support.commands import wait_until


class DoublingSession:
    """Doubles its input once `gate` is set, records its shape, and runs out of memory on a negative one."""

    gate = threading.Event()
    shapes = None

    def run(self, outputs, inputs):
        self.shapes.append(inputs["x"].shape)
        assert self.gate.wait(60)
        if inputs["x"].min() < 0:
            raise CudaError(OUT_OF_MEMORY_CAUSE)
        return [2 * inputs["x"]]


@pytest.fixture
def address():
    DoublingSession.shapes = []
    DoublingSession.gate.clear()
    return f"\0foldcut-test-{os.urandom(8).hex()}"


def run_remotely(address, values, max_size):
    with use_graph_server(address):
        session = open_on_device("cuda", DoublingSession)
    ((doubled,),) = run_batches(session, None, [Batch({"x": values}, max_size)])
    return doubled


def test_queued_batches_of_one_shape_are_merged_up_to_their_limit(address):
    server, rng = GraphServer(address), np.random.default_rng(0)
    requests = [((1, 8), 5), ((2, 4), 5), ((1, 6), 5), ((3, 4), 5), ((1, 4), 5), ((1, 4), 0)]
    with ThreadPoolExecutor(len(requests)) as clients:
        calls = []
        for index, (shape, max_size) in enumerate(requests):
            values = rng.random(shape)
            calls.append((values, clients.submit(run_remotely, address, values, max_size)))
            wait_until(lambda index=index: DoublingSession.shapes and len(server._queue) == index)
        DoublingSession.gate.set()
        assert all(np.array_equal(call.result(), 2 * values) for values, call in calls)
    assert DoublingSession.shapes == [(1, 8), (5, 4), (1, 6), (1, 4), (1, 4)]
    statistics = server.get_statistics()
    assert (statistics.request_count, statistics.run_count) == (6, 5)


def test_running_out_of_memory_fails_only_that_call(address):
    GraphServer(address)
    DoublingSession.gate.set()
    with pytest.raises(CudaError, match="too little free memory"):
        run_remotely(address, -np.ones(1), 1)
    assert run_remotely(address, np.ones(1), 1) == 2


def test_a_missing_server_is_a_gpu_failure(address):
    with pytest.raises(CudaError, match="was lost"):
        run_remotely(address, np.ones(1), 1)


def test_another_users_socket_is_rejected(address, monkeypatch):
    GraphServer(address)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(CudaError, match="PermissionError"):
        run_remotely(address, np.ones(1), 1)
    assert not DoublingSession.shapes
