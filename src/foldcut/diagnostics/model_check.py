"""Checks that models work on a device: they run, give the expected results for ubiquitin, and agree with the CPU."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.envelope import Envelope
from foldcut.core.options import PredictionOptions
from foldcut.core.result import Result
from foldcut.errors import SetupError
from foldcut.inference.cards import load_card
from foldcut.io.sources import ChainSource
from foldcut.methods.registry import FEATURES_SPEC, METHODS, InputKind, get_methods_for_input
from foldcut.run.gpu import get_gpu_process
from foldcut.run.job import JobConfig
from foldcut.run.pool import ProcessPool
from foldcut.run.tasks import Task, process_batch
from foldcut.run.worker import WorkerDiedError, WorkerProcess

from .ubiquitin import (
    build_ubiquitin,
    describe_distance_mismatch,
    describe_segmentation_mismatch,
    describe_superfamily_mismatch,
)

MAX_DEVICE_DIFFERENCE = 0.01
"""The limit on the absolute difference between a device's outputs and the CPU's, as a fraction of their range.

It is a mean, since rounding alone may take one value across a threshold.
"""

_CLASSIFIERS: dict[str, InputKind] = {"namer": "structure", "seqnamer": "sequence"}
_MAX_TIMED_CHAINS = 32


@dataclass(frozen=True)
class ModelCheckResult:
    """The result of checking one model."""

    label: str
    """The model's name and version."""
    device: str
    mismatch: str = ""
    """How the result differs from the expected one, if it does. A user's own model may merely be weak."""
    failure: str = ""
    """Why the model is unusable, if it is."""
    remark: str = ""
    difference: float | None = None
    """The difference between its outputs and the CPU's, if it ran a GPU's graphs."""
    residues_per_second: float | None = None


def check_models(runtime: RuntimeConfig) -> Iterator[ModelCheckResult]:
    """Yield a result for each model of `runtime`, whose device is `cpu` or `cuda`, from a run's own processes."""
    jobs = {name: JobConfig(PredictionOptions(name), runtime) for name in METHODS}
    jobs[FEATURES_SPEC.name] = JobConfig(features_only=True, runtime=runtime)
    for name, input_kind in _CLASSIFIERS.items():
        options = PredictionOptions(get_methods_for_input(input_kind)[0].name, annotate=True, alternatives=False)
        jobs[name] = JobConfig(options, runtime)
    with ProcessPool(1, feed_gpu=runtime.device == "cuda") as pool:
        for name, job in jobs.items():
            yield _check_model(name, job, pool)


def build_smoke_test(job: JobConfig, chain: Chain | None = None) -> Task:
    """Return a task that runs `job` on `chain`, by default ubiquitin, with the details that devices are compared by."""
    return Task(
        replace(job, options=replace(job.options, details=True)),
        ChainSource("ubiquitin", "ubiquitin", chain or build_ubiquitin()),
    )


def validate_smoke_tests(tasks: Sequence[Task], envelopes: list[Envelope]) -> list[float | None]:
    """Return how much each of the `envelopes` of `tasks` differs from the CPU's, or None if it is the CPU's.

    Raises:
        SetupError: A model failed, or a difference exceeds MAX_DEVICE_DIFFERENCE.
    """
    results = [envelope.results[0] for envelope in envelopes]
    for task, result in zip(tasks, results, strict=True):
        if result.error:
            raise SetupError(f"{task.method_spec.name} fails on {task.job.runtime.device}: {_get_error_cause(result)}")
        if not all(np.isfinite(values).all() for values in _get_outputs(result)):
            raise SetupError(f"{task.method_spec.name} gives NaN or infinity on {task.job.runtime.device}")
    compared = [index for index, task in enumerate(tasks) if _uses_gpu_graphs(task)]
    differences: list[float | None] = [None] * len(tasks)
    for index, reference in zip(compared, _compute_on_cpu([tasks[index] for index in compared]), strict=True):
        if reference.error:
            raise SetupError(f"{tasks[index].method_spec.name} fails on cpu: {reference.error}")
        differences[index] = difference = _compute_difference(results[index], reference)
        if not difference <= MAX_DEVICE_DIFFERENCE:
            raise SetupError(f"{tasks[index].method_spec.name}'s outputs differ from the CPU's by {difference:.2g}")
    return differences


def describe_mismatch(result: Result) -> str:
    """Return how a smoke test's `result` differs from the expected one, or an empty string."""
    if result.segmentation:
        return describe_segmentation_mismatch(result) or describe_superfamily_mismatch(result)
    return describe_distance_mismatch(result)


def _check_model(name: str, job: JobConfig, pool: ProcessPool) -> ModelCheckResult:
    task = build_smoke_test(job)
    check = ModelCheckResult(
        name, job.runtime.device if task.method_spec.uses_gpu and not job.options.needs_superfamilies else "cpu"
    )
    try:
        check = replace(check, label=load_card(name, job.runtime.model_dir).label)
        tasks = [task] if job.options.needs_superfamilies else [task, build_smoke_test(job, build_ubiquitin(2))]
        envelopes = _run_without_fallback(pool, tasks)
        differences = [difference for difference in validate_smoke_tests(tasks, envelopes) if difference is not None]
        speed = _measure_throughput(job, pool)
    except SetupError as error:
        return replace(check, failure=str(error))
    check = replace(check, residues_per_second=speed)
    if job.options.needs_superfamilies:
        (result,) = envelopes[0].results
        is_classified = any(domain.superfamily for domain in result.domains)
        return replace(
            check,
            mismatch=describe_superfamily_mismatch(result),
            remark="" if is_classified else "no superfamily above the threshold",
        )
    if name == "seqnet" and check.device == "cuda":
        check = replace(check, remark=f"ok, with ESM-2 in {get_gpu_process().get_statistics().esm_precision}")
    mismatch = next(filter(None, (describe_mismatch(envelope.results[0]) for envelope in envelopes)), "")
    return replace(check, mismatch=mismatch, difference=max(differences, default=None))


def _measure_throughput(job: JobConfig, pool: ProcessPool) -> float:
    """Return the residues per second of one batch. Its chains differ in length, since duplicates are computed once."""
    count = min(int(pool.batch_cost / build_smoke_test(job).cost) + 1, _MAX_TIMED_CHAINS)
    chains = [build_ubiquitin(2, truncate_by) for truncate_by in range(count)]
    tasks = [Task(job, ChainSource(chain.id, chain.id, chain)) for chain in chains]
    if job.runtime.device == "cuda":
        _run_without_fallback(pool, tasks)  # cuDNN chooses its kernels anew for difference shape
    start_time = time.perf_counter()
    envelopes = _run_without_fallback(pool, tasks)
    seconds = time.perf_counter() - start_time
    if failed := next((result for envelope in envelopes for result in envelope.results if result.error), None):
        raise SetupError(f"{tasks[0].method_spec.name} fails on a batch of {count} chains: {_get_error_cause(failed)}")
    return sum(map(len, chains)) / seconds


def _run_without_fallback(pool: ProcessPool, tasks: Sequence[Task]) -> list[Envelope]:
    """Return the envelopes of `tasks` from the one worker of `pool`, or raise SetupError if the GPU or it fails."""
    try:
        return pool.submit_to_all_workers(tasks)[0].result()
    except WorkerDiedError as error:
        raise SetupError(f"{tasks[0].method_spec.name} fails: {error}") from None


def _get_error_cause(result: Result) -> str:
    return str(result.error).removeprefix(f"{result.label}: ")


def _uses_gpu_graphs(task: Task) -> bool:
    return task.method_spec.uses_gpu and (task.job.runtime.device == "cuda" or task.job.runtime.padded)


def _compute_on_cpu(tasks: list[Task]) -> list[Result]:
    """Return the results of `tasks` on the CPU, from a temporary process, so that its memory is released."""
    if not tasks:
        return []
    references = []
    for task in tasks:
        # A GPU is compared with the same float graphs: ESM-2 in int8 differs from them, and a GPU's image lacks it.
        runtime = replace(task.job.runtime, device="cpu", padded=task.job.runtime.device == "cuda")
        references.append(
            Task(replace(task.job, options=replace(task.job.options, names=False), runtime=runtime), task.source)
        )
    with contextlib.closing(WorkerProcess()) as worker:
        return [envelope.results[0] for envelope in worker.call(process_batch, references)]


def _get_outputs(result: Result) -> list[Floats]:
    if result.segmentation and result.segmentation.details:
        return [result.segmentation.details.boundary, result.segmentation.details.pair_map]
    assert result.chain is not None
    return [values for values in (result.chain.features.profile, result.chain.features.distances) if values is not None]


def _compute_difference(result: Result, reference: Result) -> float:
    fractions = []
    for values, expected in zip(_get_outputs(result), _get_outputs(reference), strict=True):
        scale = max(float(np.abs(expected).max()), 1)  # 1 for probabilities, and the largest for distances
        fractions.append(float(np.abs(values - expected).mean() / scale))
    return max(fractions)
