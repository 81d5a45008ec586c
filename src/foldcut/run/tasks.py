"""A worker's stages, from a batch of tasks to one envelope for each: read, predict, classify and finalize."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.envelope import Envelope
from foldcut.core.features import Features
from foldcut.core.source import Source
from foldcut.errors import FoldcutError, InputError, WorkerError
from foldcut.inference.parallel import use_cores
from foldcut.io.reader import read_source
from foldcut.methods.registry import FEATURES_SPEC, MethodSpec, Prediction

from .backends import Backend, get_backend
from .job import JobConfig
from .postprocess import finalize_envelope
from .preprocess import preprocess_source

GetBackend = Callable[[RuntimeConfig], Backend]

_CLASSIFICATION_COST_PER_RESIDUE = 0.025  # milliseconds
_MIN_PARALLEL_COST = 500.0  # milliseconds; below this a sequence is one window, which cannot be parallelised
_NO_SOURCE = Source("", "")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """One source, and the job to run on it."""

    job: JobConfig
    source: Source
    is_preprocessed: bool = False
    """Whether `source` is a ChainSource whose chain has already been through `preprocess_source`."""

    @property
    def method_spec(self) -> MethodSpec:
        """The method that runs on the source."""
        return self.job.get_method_spec(self.source.is_structure)

    @property
    def cost(self) -> float:
        """The estimated milliseconds of one core."""
        classification = _CLASSIFICATION_COST_PER_RESIDUE * self.job.options.needs_superfamilies
        return 1 + self.source.estimated_length * (self.method_spec.cost_per_residue + classification)


class _PendingChain(NamedTuple):
    """A chain that has not failed so far. Its result is `envelope.results[result_index]`."""

    task: Task
    envelope: Envelope
    result_index: int
    chain: Chain

    def update_result(self, **changes: Any) -> None:
        self.envelope.results[self.result_index] = replace(self.envelope.results[self.result_index], **changes)

    def fail(self, error: FoldcutError) -> None:
        self.envelope.results[self.result_index] = self.envelope.results[self.result_index].to_failure(error)


def process_batch(tasks: Sequence[Task], get_backend: GetBackend = get_backend) -> list[Envelope]:
    """Run every stage on `tasks` with the backends from `get_backend`, and return an envelope for each task."""
    return postprocess_batch(tasks, predict_batch(tasks, read_batch(tasks), get_backend), get_backend)


def should_use_idle_cores(tasks: Sequence[Task]) -> bool:
    """Return whether `tasks` are costly enough to gain from several cores."""
    return sum(task.cost for task in tasks) >= _MIN_PARALLEL_COST


def process_batch_on_cores(tasks: Sequence[Task], core_count: int) -> list[Envelope]:
    """Return `process_batch(tasks)`, computed on up to `core_count` cores."""
    with use_cores(core_count):
        return process_batch(tasks)


def read_batch(tasks: Sequence[Task]) -> list[Envelope]:
    """Return an envelope for each of `tasks`, whose results have a chain or an error."""
    return [_isolate_source(task.source, partial(_read_task, task)) for task in tasks]


def predict_batch(
    tasks: Sequence[Task], envelopes: list[Envelope], get_backend: GetBackend = get_backend
) -> list[Envelope]:
    """Add segmentations or features to the `envelopes` of `tasks`, and return the envelopes.

    Chains with the same method, runtime and options go to their backend, from `get_backend`, in one call.
    """
    groups = defaultdict(list)
    for pending in _iter_pending_chains(tasks, envelopes):
        job = pending.task.job
        groups[pending.task.method_spec.name, job.runtime, job.options.batch_key].append(pending)
    for (method_name, runtime, _), group in groups.items():
        backend, chains = get_backend(runtime), [pending.chain for pending in group]
        predict: Callable[[Sequence[Chain]], Sequence[Prediction | Features | FoldcutError]]
        if method_name == FEATURES_SPEC.name:
            predict = backend.get_feature_supplier().complete_features
        else:
            predict = partial(backend.get_method(method_name).predict, options=group[0].task.job.options)
        start_time = time.perf_counter()
        outputs = _isolate_items(predict, chains)
        seconds_per_residue = (time.perf_counter() - start_time) / sum(map(len, chains))
        for pending, output in zip(group, outputs, strict=True):
            _store_output(pending, output, seconds_per_residue * len(pending.chain))
    return envelopes


def postprocess_batch(
    tasks: Sequence[Task], envelopes: list[Envelope], get_backend: GetBackend = get_backend
) -> list[Envelope]:
    """Classify and finalize the `envelopes` of `tasks`, and return them.

    The domains of the whole batch are classified in one call, unless the backend from `get_backend` has done so.
    """
    groups = defaultdict(list)
    for pending in _iter_pending_chains(tasks, envelopes):
        job = pending.task.job
        if job.options.needs_superfamilies and not get_backend(job.runtime).classifies_domains:
            groups[job.runtime].append(pending)
    for runtime, group in groups.items():
        _classify_group(group, runtime)
    return [
        _isolate_source(task.source, partial(finalize_envelope, envelope, task.job))
        for task, envelope in zip(tasks, envelopes, strict=True)
    ]


def run_without_sources(stage: Callable[..., list[Envelope]], *arguments: Any) -> list[Envelope]:
    """Return `stage(*arguments)` without its sources, which the calling process has and which may hold whole files."""
    envelopes = stage(*arguments)
    for envelope in envelopes:
        envelope.set_source(_NO_SOURCE)
    return envelopes


def attach_sources(tasks: Sequence[Task], envelopes: list[Envelope]) -> list[Envelope]:
    """Restore the sources of `tasks` in the `envelopes` from `run_without_sources`, and return the envelopes."""
    for task, envelope in zip(tasks, envelopes, strict=True):
        envelope.set_source(task.source)
    return envelopes


def _read_task(task: Task) -> Envelope:
    if task.is_preprocessed:
        return Envelope(task.source, read_source(task.source))
    return preprocess_source(task.source, task.job)


def _iter_pending_chains(tasks: Sequence[Task], envelopes: list[Envelope]) -> Iterator[_PendingChain]:
    for task, envelope in zip(tasks, envelopes, strict=True):
        for index, result in enumerate(envelope.results):
            if result.chain is not None and result.error is None:
                yield _PendingChain(task, envelope, index, result.chain)


def _store_output(pending: _PendingChain, output: Prediction | Features | FoldcutError, seconds: float) -> None:
    if isinstance(output, FoldcutError):
        pending.fail(output)
        return
    chain = pending.chain
    pending.envelope.method_seconds += seconds
    if isinstance(output, Features):
        pending.update_result(chain=replace(chain, features=output))
        return
    if chain.features.sources:  # Release the feature arrays after inference.
        chain = replace(chain, features=Features())
    pending.update_result(chain=chain, segmentation=output.segmentation)
    if output.esm_states is not None:
        pending.envelope.esm_states[pending.result_index] = output.esm_states


def _classify_group(group: list[_PendingChain], runtime: RuntimeConfig) -> None:
    from foldcut.annotate.superfamily.classifier import ClassificationQuery, load_classifier

    queries = []
    for task, envelope, index, chain in group:
        segmentation = envelope.results[index].segmentation
        assert segmentation is not None
        by_structure = task.method_spec.input_kind == "structure"  # the same evidence that the method used
        queries.append(ClassificationQuery(chain, segmentation, by_structure, envelope.esm_states.pop(index, None)))
    outputs = _isolate_items(lambda items: load_classifier(runtime).classify_chains(items), queries)
    for pending, output in zip(group, outputs, strict=True):
        if isinstance(output, FoldcutError):
            pending.fail(output)
        else:
            pending.update_result(segmentation=output)


def _isolate_source(source: Source, stage: Callable[[], Envelope]) -> Envelope:
    """Return `stage()`, or a failure for `source` alone if it raises."""
    try:
        return stage()
    except Exception as error:
        return Envelope.from_error(source, _to_input_failure(error))


def _isolate_items[Item, Output](
    function: Callable[[Sequence[Item]], Sequence[Output]], items: Sequence[Item]
) -> list[Output | FoldcutError]:
    """Return `function(items)`. If it raises, retry item by item, so that only the items at fault get an error."""
    try:
        return list(function(items))
    except Exception as error:
        failure = _to_input_failure(error)
    return [_isolate_items(function, [item])[0] for item in items] if len(items) > 1 else [failure]


def _to_input_failure(error: Exception) -> FoldcutError:
    """Return `error` as one input's error, or raise it again if it would affect every input."""
    if isinstance(error, InputError):
        return error
    if isinstance(error, FoldcutError):
        raise error
    log.debug("unexpected failure", exc_info=error)
    if isinstance(error, MemoryError):
        return WorkerError("the worker ran out of memory")
    return WorkerError(f"internal error: {type(error).__name__}: {str(error)[:200]}")
