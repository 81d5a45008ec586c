"""Runs an upload's sources in worker processes, so that no file can crash the web server."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

from foldcut.core.config import Databases, RuntimeConfig
from foldcut.core.envelope import Envelope
from foldcut.core.source import Source
from foldcut.errors import FoldcutError, InputError, NotOfferedError, UnavailableError
from foldcut.io.sources import FailedSource
from foldcut.remote.async_utils import run_in_thread
from foldcut.remote.connection import CallOptions, Connection
from foldcut.remote.protocol import SERVICE_BY_INPUT_KIND
from foldcut.run.job import JobConfig
from foldcut.run.tasks import Task

from ..common.config import ServerConfig
from ..common.scheduler import Scheduler
from ..common.sequences import SequenceService
from ..common.telemetry import log

_MAX_UPLOADS = 8
_PROBE_TIMEOUT_SECONDS, _PROBE_RETRY_SECONDS, _RETRY_SECONDS = 4.0, 1.0, 5.0  # short, since a user is waiting


class Runner:
    """Runs each method on those of `servers` that offer it, and otherwise locally as `config` specifies."""

    def __init__(self, config: ServerConfig, servers: Sequence[str]) -> None:
        self._config = config
        self._connections = {
            server: Connection([server], config.upstream_tls, _PROBE_RETRY_SECONDS) for server in servers
        }
        self._known_offers: set[tuple[str, str]] = set()  # each server and service, as last reported
        # One task for each batch, since an unavailable service fails a whole batch.
        self.scheduler = Scheduler(
            "web", replace(config, batch_residues=1), _MAX_UPLOADS, 1, SequenceService.large_residues
        )

    async def discover_services(self) -> None:
        """Record which services the servers offer, so that a later outage is not mistaken for their absence."""
        await asyncio.gather(*map(self._find_servers, SERVICE_BY_INPUT_KIND.values()))

    async def run(self, sources: Sequence[Source], job: JobConfig, on_progress: Callable[[], None]) -> list[Envelope]:
        """Return an envelope for each of `sources` under `job`, and call `on_progress` as each finishes.

        A method that cannot run fails only its own sources.
        """
        semaphore = asyncio.Semaphore(self._config.jobs)  # Other uploads need not wait for the whole of this one.
        runtimes: dict[str, RuntimeConfig] = {}
        errors: dict[str, FoldcutError] = {}  # by service, so that an outage costs one timeout

        async def run_source(source: Source) -> Envelope:
            if isinstance(source, FailedSource):
                return Envelope.from_error(source, InputError(source.reason))
            spec = job.get_method_spec(source.is_structure)
            service = SERVICE_BY_INPUT_KIND[spec.input_kind]
            async with semaphore:
                try:
                    if service not in errors:
                        if service not in runtimes:
                            runtimes[service] = await self._select_runtime(service, job)
                        return await self.scheduler.batcher.run(Task(replace(job, runtime=runtimes[service]), source))
                except UnavailableError as error:
                    log.warning("%s", error)  # The address and the cause are for the operator.
                    errors[service] = UnavailableError(
                        f"the {service} service is unavailable; try again later, or tell this page's operator"
                    )
                except FoldcutError as error:
                    errors[service] = error
            return Envelope.from_error(source, errors[service].about(f"{spec.name} could not run"))

        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(run_source(source)) for source in sources]
            for task in tasks:
                task.add_done_callback(lambda _: on_progress())
        return [task.result() for task in tasks]

    def close(self) -> None:
        """Stop the workers and close the connections."""
        self.scheduler.pool.close()
        for connection in self._connections.values():
            connection.close()

    async def _select_runtime(self, service: str, job: JobConfig) -> RuntimeConfig:
        if servers := await self._find_servers(service):
            return RuntimeConfig(servers=servers, tls=self._config.upstream_tls, retry_for=_RETRY_SECONDS)
        if any((server, service) in self._known_offers for server in self._connections):
            raise UnavailableError(f"no server that offers {service} responds")
        return self._config.runtime if job.uses_features else replace(self._config.runtime, databases=Databases())

    async def _find_servers(self, service: str) -> tuple[str, ...]:
        """Return the servers that respond now and offer `service`."""
        offers = await asyncio.gather(*(self._probe_server(server, service) for server in self._connections))
        return tuple(compress(self._connections, offers))

    async def _probe_server(self, server: str, service: str) -> bool:
        options = CallOptions(_PROBE_TIMEOUT_SECONDS, cancellable=True)
        try:
            await run_in_thread(partial(self._connections[server].get_info, service, options), options.cancel)
        except NotOfferedError:
            self._known_offers.discard((server, service))
        except FoldcutError as error:
            log.warning("the Info call for %s at %s failed: %s", service, server, error)
        else:
            self._known_offers.add((server, service))
            return True
        return False
