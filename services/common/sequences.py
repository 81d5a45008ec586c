"""The base of the two services that take sequences: request decoding, and cancellable profile searches."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from foldcut.core.chain import Chain
from foldcut.core.features import Features
from foldcut.errors import FoldcutError, InputError
from foldcut.features.search import ProfileSearcher
from foldcut.io.a3m import get_query_sequence
from foldcut.io.sequence_text import check_is_bare_sequence
from foldcut.io.sources import ChainSource, RecordSource
from foldcut.remote.async_utils import run_in_thread
from foldcut.remote.messages import decode_features
from foldcut.run.preprocess import preprocess_source
from foldcut.run.tasks import Task

from .config import ServerConfig
from .service import GetTimeRemaining, Service

_MAX_VALIDATED_LENGTH = 20_000  # characters; validation runs in the event loop


class SequenceService(Service):
    """Searches the server's databases, if it has any, before a request occupies a worker."""

    cpu_batch_residues, large_residues = 128, 800

    def __init__(self, config: ServerConfig) -> None:
        super().__init__(config)
        self._searcher = ProfileSearcher(config.runtime.databases) if config.runtime.databases else None

    def build_source(self, request: Any, name: str) -> RecordSource:
        """Return a source called `name` with the sequence, alignment and features of `request`."""
        _validate_sequence_text(request.sequence[:_MAX_VALIDATED_LENGTH])
        alignment = request.alignment.encode()
        text = request.sequence or (get_query_sequence(alignment) if alignment else "")
        return RecordSource(name, name, text, decode_features(request.features), alignment)

    async def prepare_task(self, task: Task, get_time_remaining: GetTimeRemaining) -> Task:
        """Return `task` with its missing features searched for. Cancellation, not `get_time_remaining`, stops it."""
        if not (self._searcher and task.job.uses_features):
            return task
        search, stop_event = self._searcher.complete_features, threading.Event()
        return await complete_task_features(
            task, lambda chain: search(chain.features, chain.sequence, stop_event), stop_event.set
        )


def _validate_sequence_text(text: str) -> None:
    """Raise InputError if the command line would not take `text` for a sequence, as with an accession or a title."""
    # Uppercase letters alone are what a client sends for a FASTA record, which may have any number of rare residues.
    if text and not (text.isalpha() and text.isupper()):
        try:
            check_is_bare_sequence(text)
        except InputError as error:  # Its second sentence advises a FASTA header, which a request cannot have.
            raise InputError(f"{str(error).partition('. If')[0]}. If it is one, send only uppercase letters") from None


async def complete_task_features(task: Task, complete: Callable[[Chain], Features], cancel: Callable[[], None]) -> Task:
    """Return `task` preprocessed, with features from `complete`, which blocks in a thread until done or `cancel`."""

    def build_task() -> Task:
        result, *other_results = preprocess_source(task.source, task.job).results
        if other_results:
            raise InputError(f"{task.source.label}: a feature search takes 1 chain, got {1 + len(other_results)}")
        if result.error:
            raise result.error
        assert result.chain is not None
        try:
            features = complete(result.chain) if result.chain.features.missing else result.chain.features
        except FoldcutError as error:
            raise error.about(task.source.label) from None
        source = ChainSource(task.source.name, task.source.id, replace(result.chain, features=features))
        return Task(task.job, source, is_preprocessed=True)

    return await run_in_thread(build_task, cancel)
