"""The pipeline: any number of sources in, and an envelope for each out, lazily and in order.

An item that is not a source, such as rows that a resumed run already has, is passed through at its position.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from foldcut.core.envelope import Envelope
from foldcut.core.limits import MIB
from foldcut.core.source import Source
from foldcut.errors import SetupError
from foldcut.inference.device import count_usable_cores, has_gpu_driver
from foldcut.inference.snapshot import abort_on_model_change, snapshot_models

from .deduplication import deduplicate_sequences
from .gpu import gains_from_gpu, process_batch_with_gpu, select_device
from .job import JobConfig
from .pool import Pool, ProcessPool
from .tasks import Task, process_batch_on_cores, should_use_idle_cores

BatchCallback = Callable[[], None] | None
"""Called after a batch's outputs have been consumed, before the pipeline blocks on the next batch."""

_MAX_PENDING_BATCHES = 6  # for each worker, so that one slow batch does not idle the rest
_BATCHES_PER_GROWTH_STEP = 4  # for each worker
_MAX_PENDING_BYTES = 32 * MIB  # past this, only one batch for each worker
_MAX_ITEMS_PER_BATCH = 1024  # including those that are passed through
_MAX_LOOKAHEAD_ITEMS = 100_000
_MIN_SECONDS_FOR_GPU = 15.0  # on the CPU; an estimate of what probing a GPU and loading ESM-2 on it take


@dataclass
class _Batch[Other]:
    items: list[Source | Other] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    cost: float = 0.0
    buffered_bytes: int = 0
    gpu_task_count: int = 0
    gpu_cost: float = 0.0
    """The cost of the tasks that gain from a GPU."""

    def add(self, item: Source | Other, job: JobConfig) -> None:
        self.items.append(item)
        if isinstance(item, Source):
            task = Task(job, item)
            self.tasks.append(task)
            self.cost += task.cost
            self.buffered_bytes += item.buffered_bytes
            if gains_from_gpu(task.method_spec):
                self.gpu_task_count += 1
                self.gpu_cost += task.cost

    def repays_gpu(self, jobs: int | None) -> bool:
        max_core_count = self.gpu_cost / (1000 * _MIN_SECONDS_FOR_GPU)
        return max_core_count >= 1 and max_core_count >= (jobs or count_usable_cores())  # counting them is slow

    def is_full(self, max_cost: float, max_tasks: int) -> bool:
        is_at_count_limit = len(self.tasks) >= max_tasks or len(self.items) >= _MAX_ITEMS_PER_BATCH
        return is_at_count_limit or self.cost >= max_cost or self.buffered_bytes >= _MAX_PENDING_BYTES // 4

    def iter_outputs(self, envelopes: list[Envelope]) -> Iterator[Envelope | Other]:
        remaining = iter(envelopes)
        return (next(remaining) if isinstance(item, Source) else item for item in self.items)


def run_pipeline[Other](
    items: Iterable[Source | Other],
    job: JobConfig,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_batch_end: BatchCallback = None,
) -> Generator[Envelope | Other]:
    """Yield an envelope for each source in `items`, and each other item unchanged, in order.

    Args:
        items: The sources, and any items to pass through.
        job: What to run on each source.
        jobs: The number of worker processes; by default one for each core. A small run starts none.
        scheduler: The address of a Dask scheduler, whose workers then replace the local ones.
        on_batch_end: Called after each batch's outputs have been consumed.
    """
    if jobs is not None and jobs < 1:
        raise SetupError(f"jobs must be at least 1, got {jobs}")
    if scheduler:
        from .cluster import ClusterPool

        with ClusterPool(scheduler) as cluster:
            yield from abort_on_model_change(run_on_pool(cluster, items, job, on_batch_end), job.runtime)
        return
    if job.runtime.databases:
        from foldcut.features.search import ProfileSearcher

        ProfileSearcher(job.runtime.databases)  # fails early if a program or a database is missing
    items = iter(items)
    first, is_whole_run = _read_first_batch(items, job, jobs)
    repays_gpu = job.runtime.device != "auto" or first.repays_gpu(jobs)
    device = select_device(job.runtime, {task.method_spec for task in first.tasks}) if repays_gpu else "cpu"
    job = replace(job, runtime=replace(job.runtime, device=device))  # so that no worker probes the GPU
    on_gpu = device == "cuda"
    if is_whole_run and _is_small(first):
        tasks = [Task(job, task.source) for task in first.tasks]
        envelopes = process_batch_with_gpu(tasks) if on_gpu else _process_in_this_process(tasks, jobs)
        yield from first.iter_outputs(envelopes)
        return
    size = (jobs or count_usable_cores()) + on_gpu  # a worker that waits for the GPU uses no core
    if is_whole_run:
        size = min(size, len(first.tasks))
    first.tasks.clear()
    with snapshot_models(job.runtime) as runtime, ProcessPool(size, feed_gpu=on_gpu) as pool:
        all_items = chain(_drain_items(first.items), items)
        yield from run_on_pool(pool, all_items, replace(job, runtime=runtime), on_batch_end)


def run_on_pool[Other](
    pool: Pool, items: Iterable[Source | Other], job: JobConfig, on_batch_end: BatchCallback = None
) -> Iterator[Envelope | Other]:
    """Yield the same as `run_pipeline` for `items`, `job` and `on_batch_end`, on a `pool` that the caller owns."""
    return deduplicate_sequences(partial(_run_batches, pool, job, on_batch_end), items, job)


def _read_first_batch[Other](
    items: Iterator[Source | Other], job: JobConfig, jobs: int | None
) -> tuple[_Batch[Other], bool]:
    """Return enough of `items` to estimate the run's size on `jobs` cores, and whether that is all of them."""
    batch: _Batch[Other] = _Batch()
    for item in items:
        batch.add(item, job)
        is_full = len(batch.items) > 1 and batch.is_full(float("inf"), Pool.batch_size + 1)
        if is_full and not _is_device_undecided(batch, job, jobs):
            return batch, False
    return batch, True


def _is_device_undecided[Other](batch: _Batch[Other], job: JobConfig, jobs: int | None) -> bool:
    """Return whether reading more than `batch` might show that the run repays starting a GPU."""
    return (
        job.runtime.device == "auto"
        and len(batch.tasks) - batch.gpu_task_count <= Pool.batch_size
        and len(batch.items) < _MAX_LOOKAHEAD_ITEMS
        and batch.buffered_bytes < _MAX_PENDING_BYTES
        and not batch.repays_gpu(jobs)
        and has_gpu_driver()
    )


def _is_small[Other](batch: _Batch[Other]) -> bool:
    """Return whether starting workers would take longer than `batch`. Only a worker isolates a reader's crash."""
    if any(task.source.may_crash_reader for task in batch.tasks):
        return False
    return len(batch.tasks) <= 1 or (batch.cost <= 2 * Pool.batch_cost and not batch.tasks[0].job.runtime.databases)


def _process_in_this_process(tasks: list[Task], jobs: int | None) -> list[Envelope]:
    """Return the envelopes of `tasks`. A long sequence uses up to `jobs` cores."""
    return process_batch_on_cores(tasks, (jobs or count_usable_cores()) if should_use_idle_cores(tasks) else 1)


def _drain_items[Other](items: list[Source | Other]) -> Iterator[Source | Other]:
    """Remove and yield each of `items`, so that one that holds a whole file is freed once it is processed."""
    items.reverse()
    while items:
        yield items.pop()


def _run_batches[Other](
    pool: Pool, job: JobConfig, on_batch_end: BatchCallback, items: Iterable[Source | Other]
) -> Iterator[Envelope | Other]:
    pending: deque[tuple[_Batch[Other], Future[list[Envelope]]]] = deque()
    buffered_bytes = 0
    try:
        for batch in _build_batches(items, job, pool):
            pending.append((batch, pool.submit(batch.tasks)))
            buffered_bytes += batch.buffered_bytes
            while pending:
                max_pending = pool.size * (1 if buffered_bytes > _MAX_PENDING_BYTES else _MAX_PENDING_BATCHES)
                if len(pending) < max_pending and not pending[0][1].done():
                    break
                buffered_bytes -= pending[0][0].buffered_bytes
                yield from _wait_for_outputs(*pending.popleft(), on_batch_end)
        while pending:
            yield from _wait_for_outputs(*pending.popleft(), on_batch_end)
    finally:
        for _, future in pending:
            future.cancel()


def _wait_for_outputs[Other](
    batch: _Batch[Other], envelopes: Future[list[Envelope]], on_batch_end: BatchCallback
) -> Iterator[Envelope | Other]:
    yield from batch.iter_outputs(envelopes.result())
    if on_batch_end:
        on_batch_end()


def _build_batches[Other](items: Iterable[Source | Other], job: JobConfig, pool: Pool) -> Iterator[_Batch[Other]]:
    batch: _Batch[Other] = _Batch()
    batch_count, growth = 0, 1
    for item in items:
        batch.add(item, job)
        max_tasks = 1 if job.runtime.databases else pool.batch_size * growth  # a search may take an hour
        if batch.is_full(pool.batch_cost * growth, max_tasks):
            yield batch
            batch, batch_count = _Batch(), batch_count + 1
            growth = min(1 + batch_count // (_BATCHES_PER_GROWTH_STEP * pool.size), pool.max_batch_growth)
    if batch.items:
        yield batch
