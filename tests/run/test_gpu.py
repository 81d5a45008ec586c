"""The GPU's code path, with its graphs on the CPU provider: device selection, the GPU's process and fallbacks."""

import numpy as np
import psutil
import pytest

import foldcut
from foldcut.core.config import Databases, RuntimeConfig
from foldcut.core.options import PredictionOptions
from foldcut.diagnostics.ubiquitin import build_ubiquitin
from foldcut.inference import device
from foldcut.io.sources import ChainSource
from foldcut.methods.registry import METHODS
from foldcut.run import gpu, pipeline
from foldcut.run.job import JobConfig
from foldcut.run.pool import ProcessPool
from foldcut.run.tasks import Task

from support.commands import find_hanging_searches, wait_until
from support.inputs import UBIQUITIN
from support.paths import DATA

TRACE = DATA / "1ubi_ca.pdb.gz"


def clear_device_caches():
    for function in (device.has_gpu_driver, device.probe_gpu, device.resolve_device, gpu._start_gpu_process):
        function.cache_clear()
    gpu._open_methods.cache_clear()


@pytest.fixture
def emulated_gpu(monkeypatch):
    """A new GPU process, whose graphs run on the CPU provider."""
    monkeypatch.setenv(device.EMULATION_VARIABLE, "1")
    clear_device_caches()
    process = gpu.get_gpu_process()
    yield process
    process.close()
    clear_device_caches()


def build_task(method, runtime=None, **options):
    job = JobConfig(PredictionOptions(method, **options), runtime or RuntimeConfig("cuda"))
    return Task(job, ChainSource("u", "u", build_ubiquitin()))


def test_structures_get_the_cpus_results(emulated_gpu):
    inputs = [TRACE, DATA / "1A8O.pdb.gz", DATA / "4ZHL.cif.gz"] * 12
    results = foldcut.predict(inputs, device="cuda", jobs=1)
    for result, expected in zip(results, foldcut.predict(inputs[:3], device="cpu") * 12, strict=True):
        assert result.chopping == expected.chopping
        assert result.segmentation.confidence == pytest.approx(expected.segmentation.confidence, abs=1e-4)
    assert 1 < emulated_gpu.get_statistics().run_count < len(inputs) / 2


def test_a_sequence_is_segmented_and_classified_from_one_run_of_the_fused_graph(emulated_gpu):
    others = set(psutil.Process().children())
    with ProcessPool(1, feed_gpu=True) as pool:
        (worker,) = set(psutil.Process().children()) - others
        ((result,),) = (envelope.results for envelope in pool.run([build_task("seqnet", annotate=True)]))
        assert not any("/esm/" in mapping.path for mapping in worker.memory_maps())
    statistics = emulated_gpu.get_statistics()
    assert (statistics.run_count, statistics.esm_precision) == (1, "float16")
    (expected,) = foldcut.predict(UBIQUITIN, annotate=True, device="cpu")
    assert result.n_domains == expected.n_domains == 1
    assert np.corrcoef(result.domains[0].embedding, expected.domains[0].embedding)[0, 1] > 0.9


def test_a_gpu_process_that_keeps_dying_is_replaced_by_the_cpu(emulated_gpu, caplog):
    tasks = [build_task("structnet"), build_task("hybrid")]
    with ProcessPool(1, feed_gpu=True) as pool:
        for _ in range(4):
            assert [envelope.results[0].n_domains for envelope in pool.run(tasks)] == [1, 1]
            assert emulated_gpu.get_statistics().run_count == 1
            psutil.Process(emulated_gpu._worker.pid).kill()
            wait_until(lambda: emulated_gpu._worker.pid is None)
        assert not caplog.messages
        assert [envelope.results[0].n_domains for envelope in pool.run(tasks)] == [1, 1]
        assert "are run on the CPU" in caplog.text
        with pytest.raises(foldcut.SetupError, match="has died 4 times"):
            pool.submit_to_all_workers(tasks)[0].result()


@pytest.mark.usefixtures("isolated_cache", "hanging_psiblast", "emulated_gpu")
def test_searches_run_in_the_workers_and_leave_the_gpu_free(databases):
    searching = build_task("distdom", RuntimeConfig("cuda", databases=Databases(databases.blast)))
    with ProcessPool(2, feed_gpu=True) as pool:
        search = pool.submit([searching])
        wait_until(find_hanging_searches)
        assert pool.submit([build_task("structnet")]).result(60)[0].results[0].n_domains == 1
        assert not search.done()
    wait_until(lambda: not find_hanging_searches())


class ProbeStartedError(Exception):
    pass


class TestDeviceAuto:
    @pytest.fixture
    def starts_probe(self, monkeypatch):
        """Return a function that tells whether a run on a machine with a driver would probe the GPU."""

        def raise_error(name):
            raise ProbeStartedError

        def stop_run(*_, **__):
            raise InterruptedError

        monkeypatch.setattr(gpu, "resolve_device", raise_error)
        monkeypatch.setattr(pipeline, "has_gpu_driver", lambda: True)
        monkeypatch.setattr(pipeline, "ProcessPool", stop_run)
        monkeypatch.setattr(pipeline, "_process_in_this_process", stop_run)

        def run(inputs, jobs):
            with pytest.raises((ProbeStartedError, InterruptedError)) as raised:
                foldcut.predict(inputs, jobs=jobs)
            return raised.type is ProbeStartedError

        return run

    @pytest.mark.parametrize(
        ("inputs", "jobs", "expected"),
        [
            ([TRACE], 1, False),
            ([TRACE] * 10_000, 16, False),
            ([UBIQUITIN], 1, False),
            ([UBIQUITIN * 6] * 200, 2, True),
            ([UBIQUITIN * 6] * 200, 16, False),
            ([UBIQUITIN * 6] * 2000, 16, True),
        ],
    )
    def test_only_a_long_run_of_sequences_starts_a_probe(self, starts_probe, inputs, jobs, expected):
        assert starts_probe(inputs, jobs) == expected

    def test_a_gpu_that_fails_its_methods_is_not_used(self, emulated_gpu, monkeypatch, caplog):
        monkeypatch.setattr(gpu, "_MAX_RESTARTS", -1)
        assert gpu.select_device(RuntimeConfig("auto"), [METHODS["seqnet"]]) == "cpu"
        assert "device auto chose cpu" in caplog.text
        with pytest.raises(foldcut.SetupError, match="GPU's process"):
            gpu.select_device(RuntimeConfig("cuda"), [METHODS["seqnet"]])
