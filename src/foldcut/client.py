"""foldcut.Client and foldcut.AsyncClient, which read files locally and run the methods on servers."""

from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Self

from google.protobuf.json_format import MessageToDict

from foldcut.core.config import RETRY_SECONDS, Tls
from foldcut.core.result import Result
from foldcut.errors import NotOfferedError
from foldcut.io.discovery import Inputs
from foldcut.options import SEGMENTATION_GROUPS, ClientOptions
from foldcut.remote.async_utils import run_in_thread
from foldcut.remote.backend import RemoteBackend
from foldcut.remote.connection import CallOptions, Connection
from foldcut.remote.protocol import SERVICES
from foldcut.run.invocation import Invocation
from foldcut.run.job import JobConfig
from foldcut.run.pipeline import run_on_pool
from foldcut.run.pool import ThreadPool
from foldcut.run.tasks import Task, process_batch
from foldcut.signatures import expand_method_options


class _BaseClient:
    def __init__(
        self, target: str | Sequence[str], tls: Tls | None = None, *, retry_for: float = RETRY_SECONDS, streams: int = 4
    ) -> None:
        """Connect to servers.

        Args:
            target: HOST:PORT, dns:///NAME:PORT for round-robin over a name's addresses, or a list of these.
            tls: The certificate files, or None for plaintext.
            retry_for: Seconds to retry while the servers are unavailable or overloaded.
            streams: The number of batches in flight for a call with several inputs.
        """
        self._connection = Connection([target] if isinstance(target, str) else target, tls, retry_for)
        self._stream_count = streams

    def _iter_results(self, inputs: Inputs, job: JobConfig, call_options: CallOptions) -> Generator[Result]:
        invocation, backend = Invocation(inputs, job), RemoteBackend(self._connection, call_options)
        sources = invocation.iter_sources()
        first_sources = list(islice(sources, 2))
        if len(first_sources) == 1:
            yield from invocation.iter_results(
                process_batch([Task(invocation.job, first_sources[0])], lambda _: backend)
            )
            return
        with ThreadPool(self._stream_count, lambda _: backend) as pool:
            try:
                yield from invocation.iter_results(run_on_pool(pool, chain(first_sources, sources), invocation.job))
            finally:
                call_options.cancel()

    def _fetch_info(self, call_options: CallOptions) -> dict[str, dict[str, Any]]:
        info_by_service = {}
        for service in SERVICES:
            try:
                info = self._connection.get_info(service, call_options)
            except NotOfferedError:
                continue
            info_by_service[service] = MessageToDict(info, preserving_proto_field_name=True)
        return info_by_service


class Client(_BaseClient):
    """The Python API, on servers that `foldcut-serve` runs. Files are read locally, and only chains are sent.

    When the retries or the deadline run out, a call raises UnavailableError, OverloadedError or DeadlineError, from
    `foldcut.errors`. One client may be shared between threads.

    >>> with Client(address) as client:  # such as "localhost:50051"
    ...     [result.n_domains for result in client.predict("examples/3hsy.pdb.gz", timeout=60)]
    [2, 2]
    """

    @expand_method_options(ClientOptions)
    def predict(self, inputs: Inputs, options: ClientOptions) -> list[Result]:
        """Return a result for each chain of `inputs`, as `foldcut.predict` does with the same `options`."""
        return list(self._iter_results(inputs, JobConfig(options), CallOptions(options.timeout)))

    @expand_method_options(ClientOptions)
    def predict_iter(self, inputs: Inputs, options: ClientOptions) -> Iterator[Result]:
        """Yield a result for each chain of `inputs`, as `foldcut.predict_iter` does with the same `options`."""
        return self._iter_results(inputs, JobConfig(options), CallOptions(options.timeout))

    @expand_method_options(ClientOptions, SEGMENTATION_GROUPS)
    def compute_features(self, inputs: Inputs, options: ClientOptions) -> list[Result]:
        """Return each chain of `inputs` with its features, as `foldcut.compute_features` does with `options`."""
        return list(self._iter_results(inputs, JobConfig(options, features_only=True), CallOptions(options.timeout)))

    def info(self, timeout: float | None = None) -> dict[str, dict[str, Any]]:
        """Return the models, device and limits of each offered service, by name, within `timeout` seconds."""
        return self._fetch_info(CallOptions(timeout))

    def close(self) -> None:
        """Close the connections, as the end of a `with` block does."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """Client for asyncio. Reading files would block, so calls run on threads. Cancelling one cancels its RPCs.

    >>> import asyncio
    >>> async def count_domains():
    ...     async with AsyncClient(address) as client:  # such as "localhost:50051"
    ...         return [result.n_domains async for result in client.predict_iter("examples/3hsy.pdb.gz")]
    >>> asyncio.run(count_domains())
    [2, 2]
    """

    @expand_method_options(ClientOptions)
    async def predict(self, inputs: Inputs, options: ClientOptions) -> list[Result]:
        """Return a result for each chain of `inputs`, as `foldcut.predict` does with the same `options`."""
        return await self._collect_results(inputs, JobConfig(options), options.timeout)

    @expand_method_options(ClientOptions)
    async def predict_iter(self, inputs: Inputs, options: ClientOptions) -> AsyncIterator[Result]:
        """Yield a result for each chain of `inputs`, as `foldcut.predict_iter` does with the same `options`."""
        call_options = CallOptions(options.timeout, cancellable=True)
        results = self._iter_results(inputs, JobConfig(options), call_options)
        try:
            while result := await run_in_thread(lambda: next(results, None), call_options.cancel):
                yield result
        finally:
            call_options.cancel()

    @expand_method_options(ClientOptions, SEGMENTATION_GROUPS)
    async def compute_features(self, inputs: Inputs, options: ClientOptions) -> list[Result]:
        """Return each chain of `inputs` with its features, as `foldcut.compute_features` does with `options`."""
        return await self._collect_results(inputs, JobConfig(options, features_only=True), options.timeout)

    async def info(self, timeout: float | None = None) -> dict[str, dict[str, Any]]:
        """Return the models, device and limits of each offered service, by name, within `timeout` seconds."""
        call_options = CallOptions(timeout, cancellable=True)
        return await run_in_thread(lambda: self._fetch_info(call_options), call_options.cancel)

    async def close(self) -> None:
        """Close the connections, as the end of an `async with` block does."""
        self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _collect_results(self, inputs: Inputs, job: JobConfig, timeout: float | None) -> list[Result]:
        call_options = CallOptions(timeout, cancellable=True)
        return await run_in_thread(lambda: list(self._iter_results(inputs, job, call_options)), call_options.cancel)
