"""Kills the largest worker before a memory limit is reached, so that an oversized input fails alone.

The kernel does this itself, except in a cgroup with `memory.oom.group`, where it kills every process. Kubernetes sets
that for each container since 1.28. Dask's memory limit covers only Dask's own process, and not our workers.

The limit applies to the total, and is not divided among the workers, so work that fits is never affected.
"""

import contextlib
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from foldcut.core.limits import MIB
from foldcut.errors import SetupError

LIMIT_VARIABLE = "FOLDCUT_MEMORY_LIMIT"

_MARGIN_FRACTION, _MIN_MARGIN_BYTES = 0.05, 64 * MIB
_MAX_GROWTH_PER_SECOND = 4096 * MIB  # of one worker, which page faults limit
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.005, 0.25
_RECLAIMABLE_KEYS = ("active_file", "inactive_file", "slab_reclaimable")  # in a cgroup's memory.stat


class GuardedWorker(Protocol):
    """A child process that counts towards the limits."""

    may_kill_for_memory: bool

    @property
    def pid(self) -> int | None:
        """The process's id, or None if it is not running."""

    def kill_for_memory(self, cause: str) -> None:
        """Kill the process and wait for it to exit. A call in progress fails with `cause`."""


class MemoryLimit(NamedTuple):
    """A limit, and how to measure the memory that counts towards it."""

    name: str
    max_bytes: int
    measure_bytes: Callable[[], int]

    def measure_headroom(self) -> float:
        """Return the bytes that may still be allocated before a worker is killed."""
        return self.max_bytes - max(_MARGIN_FRACTION * self.max_bytes, _MIN_MARGIN_BYTES) - self.measure_bytes()


class MemoryGuard:
    """Polls the memory limits from a daemon thread, which starts with the first limit."""

    def __init__(self) -> None:
        self._workers: weakref.WeakSet[GuardedWorker] = weakref.WeakSet()
        self._limits: dict[str, MemoryLimit] = {}
        self._lock = threading.Lock()

    def add_worker(self, worker: GuardedWorker) -> None:
        """Count `worker` towards the limits for as long as it exists."""
        with self._lock:
            self._workers.add(worker)

    def add_limit(self, limit: MemoryLimit) -> None:
        """Enforce `limit`, in place of any earlier one with the same name."""
        with self._lock:
            if not self._limits:
                threading.Thread(target=self._poll_limits, name="foldcut-memory", daemon=True).start()
            self._limits[limit.name] = limit

    def add_process_limit(self, name: str, max_bytes: int) -> None:
        """Enforce a limit called `name` of `max_bytes` on the private memory of this process and its workers."""

        def measure_bytes() -> int:
            return sum(map(_measure_private_bytes, [os.getpid(), *self._get_running_workers()]))

        self.add_limit(MemoryLimit(name, max_bytes, measure_bytes))

    def _get_running_workers(self) -> dict[int, GuardedWorker]:
        with self._lock:
            return {pid: worker for worker in self._workers if (pid := worker.pid)}

    def _poll_limits(self) -> None:
        while True:
            time.sleep(min(max(self._enforce_limits(), _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))

    def _enforce_limits(self) -> float:
        """Kill the largest worker if a limit is near, and return the seconds for which none can be reached."""
        workers = self._get_running_workers()
        if not workers:
            return _MAX_POLL_SECONDS
        headroom, limit = min((limit.measure_headroom(), limit) for limit in list(self._limits.values()))
        candidates = [pid for pid, worker in workers.items() if worker.may_kill_for_memory]
        if headroom < 0 and candidates:
            workers[max(candidates, key=_measure_tree_bytes)].kill_for_memory(
                f"was killed for lack of memory: {limit.name} is {limit.max_bytes // MIB:,} MiB; "
                "raise it, or use fewer jobs"
            )
        return headroom / (_MAX_GROWTH_PER_SECOND * len(workers))


@functools.cache
def get_memory_guard(_pid: int) -> MemoryGuard:
    """Return the guard of the process `_pid`, which is this one, with its container's limits and LIMIT_VARIABLE's."""
    guard = MemoryGuard()
    if mebibytes := os.environ.get(LIMIT_VARIABLE):
        if not mebibytes.isdecimal() or not int(mebibytes):
            raise SetupError(f"{LIMIT_VARIABLE} must be a positive whole number of MiB, got {mebibytes!r}")
        guard.add_process_limit(LIMIT_VARIABLE, int(mebibytes) * MIB)
    with contextlib.suppress(OSError):  # there are no cgroups
        for limit in find_cgroup_limits(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup").read_text()):
            guard.add_limit(limit)
    return guard


def find_cgroup_limits(root: Path, membership: str) -> Iterator[MemoryLimit]:
    """Yield the limit at which the kernel would kill all of this process's cgroup, if there is one.

    Args:
        root: The mount point of the cgroup v2 hierarchy.
        membership: The content of /proc/self/cgroup.
    """
    path = Path(next((line[3:] for line in membership.splitlines() if line.startswith("0::")), "/").lstrip("/"))
    for directory in (root / ancestor for ancestor in (path, *path.parents)):
        if _read_number(directory / "memory.oom.group") and (max_bytes := _read_number(directory / "memory.max")):
            if swap_bytes := _get_swap_bytes():
                swap_limit = _read_number(directory / "memory.swap.max")
                max_bytes += swap_bytes if swap_limit is None else min(swap_limit, swap_bytes)
            yield MemoryLimit("the container's limit", max_bytes, functools.partial(_measure_cgroup_bytes, directory))
            return


def _read_number(path: Path) -> int | None:
    """Return the number in a cgroup's file, or None if the file is missing or says `max`."""
    try:
        return int(path.read_text())
    except OSError, ValueError:
        return None


def _get_swap_bytes() -> int:
    import psutil

    return psutil.swap_memory().total


def _measure_cgroup_bytes(directory: Path) -> int:
    """Return the memory and swap of the cgroup at `directory`, without the caches that the kernel can reclaim."""
    statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    used = sum(_read_number(directory / name) or 0 for name in ("memory.current", "memory.swap.current"))
    return used - sum(int(statistics.get(key, 0)) for key in _RECLAIMABLE_KEYS)


def _measure_private_bytes(pid: int) -> int:
    """Return the resident memory of process `pid` that no file backs, or 0 if it has exited."""
    try:
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except OSError:
        return 0
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def _measure_tree_bytes(pid: int) -> int:
    """Return the private memory of process `pid` and of the searches that it started, which are killed with it."""
    import psutil

    try:
        children = psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return 0
    return sum(map(_measure_private_bytes, [pid, *(child.pid for child in children)]))
