"""Runs the web application within the server lifecycle."""

import asyncio
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from foldcut.annotate.superfamily.cath import read_cath_names
from foldcut.errors import SetupError

from ..common.config import ServerConfig
from ..common.server import join_address, split_address
from ..common.tls import build_ssl_context
from .app import build_app
from .runner import Runner

_UNREAD_TIMEOUT_MILLISECONDS = 60_000


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The lifecycle handles signals.


class WebServer:
    """Serves the page on `address` with `config`. `servers` are the gRPC servers that it may send chains to."""

    def __init__(self, address: str, config: ServerConfig, servers: Sequence[str]) -> None:
        names_file = os.environ.get("FOLDCUT_CATH_NAMES")
        cath_names = read_cath_names(Path(names_file)) if names_file else {}
        ssl_context = build_ssl_context(config)
        self._address = address
        self._runner = Runner(config, servers)
        self._serve_task: asyncio.Task[None] | None = None
        settings = uvicorn.Config(
            build_app(self._runner, cath_names),
            log_config=None,
            access_log=False,
            lifespan="off",
            server_header=False,
            timeout_graceful_shutdown=int(config.grace),
        )
        settings.load()
        settings.ssl = ssl_context
        self._server = _Uvicorn(settings)

    async def start(self) -> str:
        """Start serving, and return the bound address."""
        host, port = split_address(self._address)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise SetupError(f"cannot serve the page on {self._address}: {error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Otherwise an unread response is buffered forever.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_TIMEOUT_MILLISECONDS)
        await self._runner.discover_services()
        self._serve_task = asyncio.create_task(self._server.serve([listener]))
        return join_address(host, listener.getsockname()[1])

    async def stop(self) -> None:
        """Finish the requests in flight, and stop the workers."""
        self._server.should_exit = True
        if self._serve_task:
            await self._serve_task
        self._runner.close()
