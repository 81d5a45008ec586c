"""A long sequence uses the idle cores, and its result does not change."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import numpy as np
import pytest

import foldcut
from foldcut.inference.esm import encoder
from foldcut.inference.parallel import map_in_parallel, use_cores

from support.commands import wait_until
from support.inputs import read_inputs
from support.paths import FASTA

LONG_SEQUENCE = ("".join(result.chain.sequence for result in read_inputs(FASTA)) * 2)[:1100]  # two windows


@pytest.fixture(scope="module")
def single_core_results():
    return foldcut.predict(LONG_SEQUENCE, details=True, device="cpu", jobs=1)


def assert_same_results(results, expected):
    assert results[0].chopping == expected[0].chopping
    # NumPy may have several threads in this process, and has one in a worker, which rounds a confidence differently.
    assert results[0].segmentation.confidence == pytest.approx(expected[0].segmentation.confidence, abs=1e-6)
    for part in ("boundary", "pair_map"):
        assert np.array_equal(*(getattr(items[0].segmentation.details, part) for items in (results, expected)))


def test_the_remainder_joins_a_group():
    barrier = threading.Barrier(3, timeout=60)  # groups of two would break it
    with use_cores(2):
        assert list(map_in_parallel(lambda item: barrier.wait() >= 0 and item, "abc")) == ["a", "b", "c"]
        assert list(map_in_parallel(abs, range(11))) == list(range(11))
    assert set(map_in_parallel(lambda _: threading.get_ident(), "abc")) == {threading.get_ident()}


def test_windows_run_in_parallel_in_process(single_core_results, monkeypatch):
    barrier, build_graph_inputs = threading.Barrier(2, timeout=60), encoder.build_graph_inputs

    def wait_and_build_inputs(*arguments):
        barrier.wait()
        return build_graph_inputs(*arguments)

    monkeypatch.setattr(encoder, "build_graph_inputs", wait_and_build_inputs)
    assert_same_results(foldcut.predict(LONG_SEQUENCE, details=True, device="cpu", jobs=2), single_core_results)


def test_windows_run_in_parallel_in_a_server(single_core_results, serve):
    server = serve("seqdomain", "--jobs=2", "--device=cpu")
    workers, results = server.get_child_processes(), []
    thread_count = sum(worker.num_threads() for worker in workers)
    with foldcut.Client(server.address) as client:
        client_thread = threading.Thread(target=lambda: results.extend(client.predict(LONG_SEQUENCE, details=True)))
        client_thread.start()
        wait_until(lambda: sum(worker.num_threads() for worker in workers) == thread_count + 2)
        client_thread.join()
    assert_same_results(results, single_core_results)


def test_windows_run_in_parallel_behind_the_web_page(single_core_results, serve):
    server = serve("web", "--jobs=2", "--device=cpu")
    url, workers = f"http://{server.ready_record['web']}/api/predict", server.get_child_processes()
    urlopen(url, LONG_SEQUENCE[:60].encode()).close()  # by now a worker has all the threads that it keeps
    thread_count = sum(worker.num_threads() for worker in workers)
    with ThreadPoolExecutor() as executor:
        response = executor.submit(urlopen, url, LONG_SEQUENCE.encode())
        wait_until(lambda: sum(worker.num_threads() for worker in workers) == thread_count + 2)
    assert json.load(response.result())["results"][0]["chopping"] == single_core_results[0].chopping
