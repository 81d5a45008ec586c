"""Killed runs and crashing workers, in local processes and on a real Dask cluster."""

import os
import shutil
import signal
import subprocess
from contextlib import closing

import psutil
import pytest

import foldcut
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY
from foldcut.io.discovery import discover_sources
from foldcut.io.sources import FileSource
from foldcut.output.formats import FORMATS
from foldcut.output.writer import FileTableWriter
from foldcut.run.job import JobConfig
from foldcut.run.pipeline import run_on_pool
from foldcut.run.pool import ThreadPool

from support.commands import parse_tsv, run_command, wait_until
from support.faults import AllocatingSource, CrashingSource
from support.paths import BIN, DATA, EXAMPLE, ROOT
from support.results import summarise_results

TRACE = DATA / "1ubi_ca.pdb.gz"


CRASHING_SOURCE = CrashingSource("crash.pdb", "crash", 1, TRACE)


@pytest.fixture(scope="module")
def large_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large_run")
    for index in range(300):
        (directory / f"{index:03}.pdb.gz").symlink_to([EXAMPLE, TRACE, DATA / "3mht.pdb.gz"][index % 3])
    return directory, run_command("predict", directory).stdout


def test_a_run_without_results_keeps_the_previous_output(tmp_path):
    (tmp_path / "out").write_text("earlier")
    assert run_command("predict", "mistyped.pdb", "-o", tmp_path / "out").returncode == 1
    assert (tmp_path / "out").read_text() == "earlier"


@pytest.mark.parametrize("format", ["tsv", "ted"])
def test_a_killed_run_loses_nothing_and_leaves_no_worker(tmp_path, large_run, format):
    output_path, partial_path = tmp_path / "out", tmp_path / "out.partial"
    output_path.write_text("earlier")
    arguments = ["predict", large_run[0], "-o", output_path, "--format", format]
    with subprocess.Popen([BIN / "foldcut", *arguments, "--jobs", "1"]) as process:
        wait_until(lambda: partial_path.exists() and partial_path.stat().st_size > 1000)
        process.send_signal(signal.SIGSTOP)
        workers = psutil.Process(process.pid).children()
        assert "another run is writing" in run_command(*arguments).stderr
        process.kill()
    assert workers
    wait_until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    assert run_command(*arguments, "--resume").returncode == 2  # no index shows that this job wrote the output
    assert output_path.read_text() == "earlier"
    output_path.unlink()
    assert run_command(*arguments, "--resume").returncode == 0
    assert output_path.read_text() == (
        large_run[1] if format == "tsv" else run_command("predict", large_run[0], "--format", "ted").stdout
    )


def assert_only_the_crashing_source_fails(results):
    assert [result.n_domains for result in results] == [1] * 20 + [0] + [1] * 20
    assert "crash.pdb: the worker was killed" in str(results[20].error)


def test_rows_are_on_disk_before_a_run_waits_for_more(tmp_path):
    table = FileTableWriter(tmp_path / "table.tsv", FORMATS["tsv"], {})
    line_counts = []

    def on_batch_end():
        table.flush()
        line_counts.append((tmp_path / "table.tsv.partial").read_text().count("\n"))

    with closing(table), ThreadPool(1) as pool:
        pool.batch_size = 2
        for envelope in run_on_pool(pool, discover_sources([TRACE] * 5), JobConfig(), on_batch_end):
            table.write(envelope)
    assert line_counts == [3, 5, 6]


def test_a_crash_fails_only_the_input_that_caused_it():
    assert_only_the_crashing_source_fails(foldcut.predict([*[TRACE] * 20, CRASHING_SOURCE, *[TRACE] * 20], jobs=2))


@pytest.fixture(scope="module")
def cluster():
    import dask
    from distributed import LocalCluster

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="600MiB", host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local_cluster,
    ):
        yield local_cluster


class TestDask:
    def test_a_worker_killed_halfway_changes_nothing(self, cluster, large_run, tmp_path):
        partial_path = tmp_path / "out.partial"
        command = [
            BIN / "foldcut",
            "predict",
            large_run[0],
            "--scheduler",
            cluster.scheduler_address,
            "-o",
            tmp_path / "out",
        ]
        with subprocess.Popen(command) as process:
            wait_until(lambda: partial_path.exists() and partial_path.stat().st_size > 1000)
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert process.returncode == 0
        assert (tmp_path / "out").read_text() == large_run[1]

    def test_a_crash_fails_only_its_input_and_restarts_no_dask_worker(self, cluster):
        def get_pids():
            return [worker.pid for worker in cluster.workers.values()]

        pids = wait_until(lambda: all(get_pids()) and len(cluster.scheduler.workers) == 2 and get_pids())
        inputs = [*[TRACE] * 20, CRASHING_SOURCE, *[TRACE] * 20]
        assert_only_the_crashing_source_fails(foldcut.predict(inputs, scheduler=cluster.scheduler_address))
        assert get_pids() == pids

    def test_the_memory_limit_covers_the_child_process(self, cluster):
        oversized = AllocatingSource("oversized", "oversized", 1, TRACE, mebibytes=800)
        results = foldcut.predict([TRACE, oversized], scheduler=cluster.scheduler_address)
        assert results[0].n_domains == 1
        assert "the Dask worker's --memory-limit is 600 MiB" in str(results[1].error)

    def test_a_run_stops_before_it_would_mix_two_exports(self, cluster, tmp_path):
        for path in SHIPPED_MODEL_DIRECTORY.glob("structnet.*"):
            shutil.copy(path, tmp_path)
        results = foldcut.predict_iter([TRACE] * 3, model_dir=tmp_path, scheduler=cluster.scheduler_address)
        assert next(results).n_domains == 1
        os.utime(tmp_path / "structnet.json", (0, 0))
        with pytest.raises(foldcut.SetupError, match="during the run"):
            next(results)

    def test_files_that_workers_cannot_see_are_sent(self, cluster):
        with EXAMPLE.open("rb") as file:
            descriptor = os.dup2(file.fileno(), 900)
            private = FileSource(str(EXAMPLE), "3hsy", EXAMPLE.stat().st_size, type(EXAMPLE)(f"/dev/fd/{descriptor}"))
            assert summarise_results(
                foldcut.predict(private, scheduler=cluster.scheduler_address)
            ) == summarise_results(foldcut.predict(EXAMPLE))
            os.close(descriptor)


def test_the_snakemake_example(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    process = run_command(
        "--cores", "2", "--snakefile", "Snakefile", program="snakemake", cwd=tmp_path / "examples", env=path
    )
    assert process.returncode == 0, process.stderr
    results = tmp_path / "examples" / "results"
    assert [row["id"] for row in parse_tsv((results / "multi_domain.tsv").read_text())][:2] == ["3hsy", "3hsy"]
    assert len(list((results / "3hsy.pdb.gz.domains").glob("*.pdb"))) == 4
