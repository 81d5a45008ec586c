"""A worker's side of the graph server: sessions whose graphs run in the process that owns the GPU.

Each call is one connection to a Unix socket, with pickled messages:

1. The client sends the session's key, and the server replies whether it has that session.
2. The client sends the session's factory unless the server has it, the output names, and all of its batches.
3. The server replies to each batch in order, with its outputs or an exception.
"""

import hashlib
import io
import os
import pickle
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar, Token
from typing import IO, Any, NamedTuple, Protocol, cast

from numpy.typing import NDArray

from foldcut.core.arrays import Floats

from .device import CudaError

Feed = Mapping[str, NDArray[Any]]
"""A graph's inputs by name."""

_PEER_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid
_server_address: ContextVar[str | None] = ContextVar("graph_server_address", default=None)


class Session(Protocol):
    """A loaded graph."""

    def run(self, outputs: list[str] | None, inputs: Feed) -> list[Floats]:
        """Run the graph on `inputs`, and return the outputs named in `outputs`, or all of them if it is None."""


class Batch(NamedTuple):
    """The inputs of one run of a graph."""

    inputs: Feed
    max_size: int = 0
    """The size up to which the server may merge it with batches of the same shape, along the first axis."""


def use_graph_server(address: str) -> Token[str | None]:
    """Return a context manager within which sessions for `cuda` are opened in the graph server at `address`."""
    return _server_address.set(address)


def open_on_device(device: str, factory: Callable[[], Session]) -> Session:
    """Return `factory()`, or a proxy for it if `device` is `cuda` and a graph server is in use."""
    address = _server_address.get()
    return _RemoteSession(address, factory) if device == "cuda" and address else factory()


def run_batches(session: Session, outputs: list[str] | None, batches: Iterable[Batch]) -> Iterator[list[Floats]]:
    """Yield the `outputs` of `session` for each of `batches`. A graph server gets all of the batches at once."""
    if isinstance(session, _RemoteSession):
        return session.run_batches(outputs, list(batches))
    return (session.run(outputs, batch.inputs) for batch in batches)


def open_stream(connection: socket.socket) -> IO[bytes]:
    """Return `connection` as a binary file. Raise PermissionError for another user's, since pickles can run code."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _, uid, _ = _PEER_CREDENTIALS.unpack(credentials)
    if uid != os.geteuid():
        raise PermissionError(f"the socket's peer has uid {uid}, expected {os.geteuid()}")
    return cast(IO[bytes], connection.makefile("rwb"))


def send_message(stream: IO[bytes], message: object) -> None:
    """Write `message` to `stream`. Large arrays are written without being copied."""
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


class _RemoteSession:
    def __init__(self, address: str, factory: Callable[[], Session]) -> None:
        self._address, self._factory = address, factory
        pickler = pickle.Pickler(pickled := io.BytesIO())
        pickler.fast = True  # no memo, so that equal factories in different workers have equal keys
        pickler.dump(factory)
        self._key = hashlib.sha256(pickled.getbuffer()).hexdigest()

    def run(self, outputs: list[str] | None, inputs: Feed) -> list[Floats]:
        (values,) = self.run_batches(outputs, [Batch(inputs)])
        return values

    def run_batches(self, outputs: list[str] | None, batches: list[Batch]) -> Iterator[list[Floats]]:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(self._address)
                with open_stream(connection) as stream:
                    send_message(stream, self._key)
                    is_open = pickle.load(stream)
                    send_message(stream, (None if is_open else self._factory, outputs, batches))
                    for _ in batches:
                        if isinstance(response := pickle.load(stream), Exception):
                            raise response
                        yield response
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise CudaError(f"the connection to the GPU's process was lost ({type(error).__name__})") from None
