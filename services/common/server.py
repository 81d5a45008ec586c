"""The server lifecycle: bind, warm up, report ready, and drain on a signal."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Protocol

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import start_http_server

from foldcut.core.limits import MIB
from foldcut.errors import SetupError
from foldcut.remote.protocol import KEEPALIVE_MILLISECONDS, MESSAGE_LIMITS

from . import telemetry
from .config import ServerConfig
from .drain import CallCounter, HealthServicer, drain_server
from .service import Service
from .servicer import Servicer
from .telemetry import log
from .tls import build_server_credentials

LIVENESS, READINESS = "liveness", "readiness"
_SPARE_CALLS = 8192  # Well above the services' own limits, so that health checks are never rejected.


class AuxiliaryServer(Protocol):
    """A non-gRPC server that shares the lifecycle, such as the web page."""

    async def start(self) -> str:
        """Start serving, and return the bound address."""

    async def stop(self) -> None:
        """Finish the requests in flight, and stop."""


async def serve(services: Sequence[Service], config: ServerConfig, auxiliary: AuxiliaryServer | None = None) -> None:
    """Run `services` and `auxiliary` with `config` until SIGTERM or SIGINT. Raises SetupError if start-up fails."""
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    health_servicer = HealthServicer()
    addresses: dict[str, str] = {}

    async def set_readiness(*, ready: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if ready else health_pb2.HealthCheckResponse.NOT_SERVING
        for name in ("", READINESS, *(service.spec.full_name for service in services)):
            await health_servicer.set(name, status)
        for service in services:
            telemetry.READY.labels(service.name).set(ready)

    async with AsyncExitStack() as stack:
        await health_servicer.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
        await set_readiness(ready=False)
        servicers = [Servicer(service, config) for service in services]
        for servicer in servicers:
            stack.callback(servicer.close)
        if config.metrics:
            addresses["metrics"] = _start_metrics(config.metrics)
        if config.health:
            health_server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
            addresses["health"] = await _start_grpc_server(health_server, health_servicer, config.health, None, stack)
        server, counter = None, CallCounter()
        if servicers:
            max_calls = config.max_queue * len(servicers) + _SPARE_CALLS
            handlers = [counter, *(servicer.build_handlers() for servicer in servicers)]
            server = grpc.aio.server(
                handlers=handlers, options=_build_options(config), maximum_concurrent_rpcs=max_calls
            )
            names = [health.SERVICE_NAME, reflection.SERVICE_NAME, *(service.spec.full_name for service in services)]
            reflection.enable_server_reflection(names, server)
            addresses["listen"] = await _start_grpc_server(
                server, health_servicer, config.listen, build_server_credentials(config), stack
            )
        if auxiliary:
            stack.push_async_callback(auxiliary.stop)
            addresses["web"] = await auxiliary.start()

        signalled = asyncio.ensure_future(stop_event.wait())
        warm_up: asyncio.Future[Any] = asyncio.gather(*(servicer.warm_up() for servicer in servicers))
        await asyncio.wait([warm_up, signalled], return_when=asyncio.FIRST_COMPLETED)
        if not warm_up.done():
            warm_up.cancel()
            await asyncio.wait([warm_up])
            warm_up.exception()
            return
        warm_up.result()
        await set_readiness(ready=True)
        fields = {
            "services": [service.name for service in services],
            "device": config.runtime.device,
            "jobs": config.jobs,
        }
        log.info("ready", extra={"fields": fields | addresses})

        await signalled
        await set_readiness(ready=False)
        log.info("draining")
        await asyncio.sleep(config.drain_delay)
        health_servicer.shutdown_event.set()
        if server:
            await drain_server(server, counter, servicers, config.grace)
    log.info("stopped")


async def _start_grpc_server(
    server: grpc.aio.Server,
    health_servicer: HealthServicer,
    address: str,
    credentials: grpc.ServerCredentials | None,
    stack: AsyncExitStack,
) -> str:
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    host, port = split_address(address)
    address = join_address(host, port)
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        tls_cause = ", or the TLS key does not match its certificate" if credentials else ""
        raise SetupError(f"cannot listen on {address}: the address is in use or not local{tls_cause}") from None
    await server.start()
    stack.push_async_callback(server.stop, 0)
    return join_address(host, port)


def _start_metrics(address: str) -> str:
    host, port = split_address(address)
    try:
        server, _ = start_http_server(port, host, telemetry.REGISTRY)
    except OSError as error:
        raise SetupError(f"cannot serve metrics on {address}: {error.strerror}") from None
    return join_address(host, server.server_port)


def split_address(address: str, default_host: str = "127.0.0.1") -> tuple[str, int]:
    """Return the host and the port of `address`, with `default_host` if it is only :PORT."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise SetupError(f"an address must be HOST:PORT, got {address!r}")
    return host.strip("[]") or default_host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    """Return `host` and `port` as HOST:PORT, with brackets around an IPv6 host."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _build_options(config: ServerConfig) -> list[tuple[str, int]]:
    options = [
        *MESSAGE_LIMITS,
        ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share the port.
        ("grpc.compression_enabled_algorithms_bitset", 1),  # Identity only: gRPC decompresses before checking sizes.
        ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MILLISECONDS // 2),
        # A fixed window: gRPC would grow it, and buffer many megabytes for each stream that is not being read.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", MIB),
        ("grpc.http2.max_frame_size", MIB),
    ]
    if config.max_connection_age:
        options.append(("grpc.max_connection_age_ms", int(1000 * config.max_connection_age)))
    return options
