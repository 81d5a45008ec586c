"""Byte streams: decompression by content, size limits, and access to the first bytes."""

import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from typing import IO, Any, NamedTuple, cast

from isal import isal_zlib
from xopen import xopen

from foldcut.core.limits import MIB, build_size_limit_error
from foldcut.errors import InputError

HEADER_BYTES = 8192
_CHUNK_SIZE = MIB


class _PrefixedStream(io.RawIOBase):
    """A stream that yields `head` and then `rest`."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), cast(io.BufferedIOBase, rest)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._head.read(len(buffer)) or _read_checked(self._rest.read1, len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


class DecompressedStream(NamedTuple):
    """A decompressed stream."""

    head: bytes
    """The first bytes, for format detection."""
    stream: IO[bytes]
    """The whole content, including `head`."""
    is_compressed: bool


def open_stream(stream: IO[bytes]) -> DecompressedStream:
    """Return `stream` decompressed. It may be a pipe, and may be gzip, bzip2, xz or zstd."""
    # The wrapper has no file name, so xopen detects the compression from the content.
    raw = io.BufferedReader(_PrefixedStream(_read_checked(stream.read, 8), stream))
    decoder = xopen(raw, "rb", threads=0)
    # A decoding error discards the read-ahead buffer, so the buffer is small.
    plain = io.BufferedReader(_PrefixedStream(b"", decoder), HEADER_BYTES)
    head = _read_checked(plain.read, HEADER_BYTES)
    return DecompressedStream(
        head, io.BufferedReader(_PrefixedStream(head, plain), HEADER_BYTES), is_compressed=decoder is not raw
    )


def iter_chunks(stream: IO[bytes], limit: int) -> Iterator[bytes]:
    """Yield `stream` in chunks. Raise InputError once it exceeds `limit` bytes."""
    size = 0
    while chunk := _read_checked(stream.read, _CHUNK_SIZE):
        if (size := size + len(chunk)) > limit:
            raise build_size_limit_error(limit)
        yield chunk


def iter_decompressed_chunks(stream: IO[bytes], limit: int) -> Iterator[bytes]:
    """Yield `stream` decompressed, up to `limit` bytes. It must have no name, and support seek or peek."""
    return iter_chunks(xopen(stream, "rb", threads=0), limit)


def join_chunks(chunks: Iterable[bytes]) -> bytes:
    """Return `chunks` concatenated. Unlike `bytes.join`, it never holds the content twice."""
    buffer = io.BytesIO()
    buffer.writelines(chunks)
    return buffer.getvalue()


def check_size(content: bytes, limit: int) -> None:
    """Raise InputError if `content` decompresses to more than `limit` bytes, in constant memory."""
    for _ in iter_decompressed_chunks(io.BytesIO(content), limit):
        pass


def decompress(content: bytes, limit: int) -> bytes:
    """Return `content`, decompressed if it is compressed. Raise InputError if that exceeds `limit` bytes."""
    check_size(content, limit)
    return join_chunks(iter_decompressed_chunks(io.BytesIO(content), limit))


def _get_corruption_errors() -> tuple[type[Exception], ...]:
    """Return the exception types for corrupt data. The imports are deferred to keep start-up fast."""
    import tarfile
    import zipfile

    compression_errors = zlib.error, lzma.LZMAError, zstd.ZstdError, cast(type[Exception], isal_zlib.error)
    return EOFError, OSError, tarfile.TarError, zipfile.BadZipFile, *compression_errors


def _read_checked(read: Callable[[int], bytes], size: int) -> bytes:
    try:
        return read(size)
    except _get_corruption_errors() as error:
        if isinstance(error, OSError) and error.errno:  # an I/O error, not corrupt data
            raise InputError(f"the file cannot be read: {error.strerror}") from None
        raise InputError(f"the compressed data is truncated or corrupt ({error})") from None
