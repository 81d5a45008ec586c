"""A worker is killed before a memory limit is reached, and only the oversized input fails."""

import os
import subprocess
import sys
import time
from contextlib import closing

import pytest

from foldcut.core.limits import MIB
from foldcut.inference.device import build_child_environment
from foldcut.run import memory
from foldcut.run.memory import LIMIT_VARIABLE, MemoryGuard, find_cgroup_limits
from foldcut.run.worker import WorkerDiedError, WorkerProcess

from support.commands import run_command
from support.paths import DATA

TRACE = DATA / "1ubi_ca.pdb.gz"
SCRIPT = """
import pathlib, sys
import foldcut
from support.faults import AllocatingSource

trace = pathlib.Path(sys.argv[1])
large = AllocatingSource("large.pdb.gz", "large", trace.stat().st_size, trace, mebibytes=300)
oversized = AllocatingSource("oversized", "oversized", 1, trace, mebibytes=900)
for result in foldcut.predict([large, *[trace] * 100, oversized, trace], jobs=2):
    print(result.error or result.n_domains)
"""


def test_only_the_input_that_exceeds_the_limit_fails():
    """The large input needs more than a worker's equal part of the limit, but fits."""
    environment = build_child_environment() | {LIMIT_VARIABLE: "700"}
    lines = subprocess.check_output([sys.executable, "-c", SCRIPT, TRACE], env=environment, text=True).splitlines()
    assert lines.pop(-2).startswith(f"oversized: the worker was killed for lack of memory: {LIMIT_VARIABLE} is 700 MiB")
    assert lines == ["1"] * 102


def test_an_invalid_limit_is_a_usage_error():
    process = run_command("predict", *[TRACE] * 40, env={LIMIT_VARIABLE: "2G"})
    assert process.returncode == 2
    assert "whole number of MiB, got '2G'" in process.stderr


def write_cgroup(directory, *, limit=1000 * MIB, kills_group=1, used=0, cache=0, swap_limit=0):
    directory.mkdir(parents=True, exist_ok=True)
    statistics = f"anon {used}\nfile {cache}\ninactive_file {cache // 2}\nactive_file {cache // 2}"
    files = {
        "stat": statistics,
        "current": used + cache,
        "max": limit,
        "oom.group": kills_group,
        "swap.max": swap_limit,
    }
    for name, content in files.items():
        (directory / "new").write_text(f"{content}\n")
        (directory / "new").replace(directory / f"memory.{name}")


@pytest.mark.parametrize(
    ("path", "settings", "expected_mib"),
    [
        ("", {}, [1000]),  # a container with its own cgroup namespace
        ("pod/container", {}, [1000]),
        ("pod", {}, [1000]),
        ("", {"swap_limit": 200 * MIB}, [1200]),
        ("", {"swap_limit": "max"}, [1500]),
        ("", {"limit": "max"}, []),
        ("", {"kills_group": 0}, []),  # the kernel kills only the largest process
        ("other", {}, []),
    ],
)
def test_cgroup_limits_are_found(tmp_path, monkeypatch, path, settings, expected_mib):
    monkeypatch.setattr(memory, "_get_swap_bytes", lambda: 500 * MIB)
    write_cgroup(tmp_path / path, **settings)
    limits = find_cgroup_limits(tmp_path, "1:cpu:/other\n0::/pod/container\n")
    assert [limit.max_bytes // MIB for limit in limits] == expected_mib


def test_a_full_container_loses_a_worker_and_page_cache_does_not_count(tmp_path):
    write_cgroup(tmp_path, used=900 * MIB, cache=100 * MIB)
    (limit,) = find_cgroup_limits(tmp_path, "0::/\n")
    assert limit.measure_headroom() == 36 * MIB
    guard = MemoryGuard()
    with closing(WorkerProcess()) as worker, closing(WorkerProcess(may_kill_for_memory=False)) as exempt:
        guard.add_worker(worker)
        guard.add_worker(exempt)
        guard.add_limit(limit)
        pids = worker.call(os.getpid), exempt.call(os.getpid)
        assert (worker.pid, exempt.pid) == pids
        write_cgroup(tmp_path, used=990 * MIB)
        with pytest.raises(WorkerDiedError, match="the container's limit is 1,000 MiB"):
            worker.call(time.sleep, 60)
        assert exempt.pid == pids[1]
