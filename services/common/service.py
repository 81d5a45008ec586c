"""Service: the interface that converts one gRPC service's requests to tasks, and its results to responses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from google.protobuf.message import DecodeError

from foldcut.annotate.superfamily.classifier import get_library_id
from foldcut.core.config import Databases
from foldcut.core.options import PredictionOptions
from foldcut.core.result import Result
from foldcut.errors import InputError
from foldcut.methods.registry import MethodSpec
from foldcut.remote.messages import decode_options, encode_result
from foldcut.remote.protocol import SERVICES, RpcSpec
from foldcut.run.job import JobConfig
from foldcut.run.tasks import Task

from .config import ServerConfig

GetTimeRemaining = Callable[[], float | None]
"""Returns the seconds until the call's deadline, or None if it has none."""


class Service(ABC):
    """The parts that differ between services. `Servicer` implements the RPCs around them."""

    name: ClassVar[str]
    method_specs: ClassVar[Sequence[MethodSpec]]
    """The methods offered, with the default first."""
    cpu_batch_residues: ClassVar[int]
    """The batch budget on a CPU, where batching only amortises dispatch, so it is small for low latency."""
    large_residues: ClassVar[int]
    """Longer requests go to the queue for large requests."""

    def __init__(self, config: ServerConfig) -> None:
        self.spec = SERVICES[self.name]
        # Workers get no databases: searches run in `prepare_task`, where they can be cancelled.
        self.runtime = replace(config.runtime, databases=Databases())

    @cached_property
    def library_id(self) -> str:
        """The id of the reference library, which Info and every response carry."""
        return get_library_id(self.runtime)

    @abstractmethod
    def build_task(self, request: Any, name: str) -> Task:
        """Return the task for `request`, with a source called `name`. Raises InputError for an invalid request."""

    async def prepare_task(self, task: Task, get_time_remaining: GetTimeRemaining) -> Task:
        """Return `task` after any I/O that should not occupy a worker, within `get_time_remaining` seconds."""
        return task

    def build_response(self, request: Any, results: list[Result]) -> Any:
        """Return the unary response to `request` that holds `results`."""
        chains = [encode_result(result, embeddings=request.options.embeddings) for result in results]
        return self.spec.unary.response(chains=chains, library=self.library_id)

    def build_job(self, request: Any, method: str, **reading_options: Any) -> JobConfig:
        """Return the job that runs `method` with the options in `request` and its input type's `reading_options`."""
        method_names = [spec.name for spec in self.method_specs]
        if method not in method_names:
            raise InputError(f"unknown method {method[:40]!r}: {self.name} offers {' and '.join(method_names)}")
        return JobConfig(decode_options(request, method, **reading_options), self.runtime)

    def build_warm_up_jobs(self) -> list[JobConfig]:
        """Return a job for each method. Only the first classifies, since the methods share one classifier."""
        return [
            JobConfig(PredictionOptions(spec.name, annotate=index == 0, alternatives=False), self.runtime)
            for index, spec in enumerate(self.method_specs)
        ]

    def close(self) -> None:  # noqa: B027
        """Release the resources of `prepare_task`."""


def parse_request(rpc: RpcSpec, content: bytes) -> Any:
    """Return `content` parsed as the request message of `rpc`. Raises InputError if it is malformed."""
    try:
        return rpc.request.FromString(content)
    except DecodeError:
        raise InputError(f"the message is not a valid {rpc.request.DESCRIPTOR.name}") from None
