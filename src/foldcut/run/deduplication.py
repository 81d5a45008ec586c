"""Reuses the segmentation of a sequence that occurs more than once in a run, which saves a pass of ESM-2."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from foldcut.core.chain import compute_md5
from foldcut.core.domains import Segmentation
from foldcut.core.envelope import Envelope
from foldcut.core.source import Source
from foldcut.io.sources import ChainSource, RecordSource

from .job import JobConfig
from .postprocess import finalize_envelope
from .preprocess import preprocess_source

_MAX_CACHED_SEQUENCES = 20_000  # the most recently used, so that memory is bounded


@dataclass
class _CacheEntry:
    """A sequence's segmentation for each of its chains, set once its first source has been processed."""

    is_submitted: bool = False
    segmentations: list[Segmentation | None] | None = None


class _Duplicate(NamedTuple):
    """A source that passes through the pipeline, to keep its position, without going to a worker."""

    source: Source
    entry: _CacheEntry


def deduplicate_sequences[Other](
    run: Callable[[Iterable[Any]], Iterator[Any]], items: Iterable[Source | Other], job: JobConfig
) -> Iterator[Envelope | Other]:
    """Yield the same as `run(items)` for `job`, but submit each distinct sequence only once.

    `run` yields an envelope for each source in order, and passes any other item through.
    """
    if job.options.profiles or job.options.details or job.features_only:  # results depend on the id, or are large
        yield from run(items)
        return
    get_entry = functools.lru_cache(_MAX_CACHED_SEQUENCES)(lambda _digest: _CacheEntry())
    pending_entries: deque[_CacheEntry | None] = deque()  # one for each source that was submitted

    def mark_duplicate(item: Source | Other) -> object:
        if not isinstance(item, Source):
            return item
        sequence = _get_plain_sequence(item)
        entry = get_entry(compute_md5(sequence)) if sequence else None
        if entry and entry.is_submitted:
            return _Duplicate(item, entry)
        if entry:
            entry.is_submitted = True
        pending_entries.append(entry)
        return item

    for output in run(map(mark_duplicate, items)):
        if not isinstance(output, _Duplicate):
            if isinstance(output, Envelope) and (entry := pending_entries.popleft()):
                entry.segmentations = [result.segmentation for result in output.results]
            yield output
        elif output.entry.segmentations and all(output.entry.segmentations):
            envelope = preprocess_source(output.source, job)
            pairs = zip(envelope.results, output.entry.segmentations, strict=True)
            envelope.results = [replace(result, segmentation=segmentation) for result, segmentation in pairs]
            yield finalize_envelope(envelope, job)
        else:  # a failure is not reused, since its message names its source
            yield from run([output.source])


def _get_plain_sequence(source: Source) -> str:
    """Return the sequence of `source` if a method would receive nothing else, and otherwise an empty string."""
    if isinstance(source, RecordSource) and not (source.features.sources or source.alignment):
        return "".join(source.text.split()) if source.text.isascii() and source.text.isupper() else ""
    if isinstance(source, ChainSource) and not (source.is_structure or source.chain.features.sources):
        return source.chain.sequence
    return ""
