"""Reads request bodies within limits on their size, their total size and their transfer rate."""

import asyncio
import io
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from foldcut.core.limits import MAX_MESSAGE_BYTES, MIB
from foldcut.errors import InputError, OverloadedError

MAX_FILES = 200
PAYLOAD_TOO_LARGE_MESSAGE = f"the upload is over the limit of {MAX_MESSAGE_BYTES // MIB} MiB; use the command line"

_MAX_RECEIVING_BYTES = 5 * MAX_MESSAGE_BYTES
_RESERVED_BYTES = MAX_MESSAGE_BYTES  # of those, so that large, slow uploads cannot block small ones
_MAX_SMALL_UPLOAD_BYTES = 2 * MIB
_IDLE_TIMEOUT_SECONDS = 15.0
_MIN_BYTES_PER_SECOND = 10_000
_MAX_FIELDS = 16
# curl and urllib label any body as a form, so a real form is recognised by its first field.
_ENCODED_FORM = re.compile(rb"(?:sequences|name|method|compare|chain|boundaries|example)=")


class PayloadTooLargeError(InputError):
    """The body is over MAX_MESSAGE_BYTES."""


class UploadTimeoutError(InputError):
    """The body stopped arriving."""


class UploadedFile(NamedTuple):
    """A file as received. `name` may include directories."""

    name: str
    content: bytes


@dataclass(frozen=True)
class FormData:
    """The fields and files in a request's query string and body."""

    fields: dict[str, str]
    files: list[UploadedFile]


class _InMemoryParser(MultiPartParser):
    spool_max_size = MAX_MESSAGE_BYTES + 1


class BodyReader:
    """Bounds the total size of the bodies that are still being received."""

    def __init__(self) -> None:
        self._receiving_bytes = 0

    async def read_form(self, request: Request) -> FormData:
        """Return the content of `request`: a multipart or URL-encoded form, or one file as the whole body."""
        fields = dict(request.query_params)
        content_type = request.headers.get("content-type", "")
        async with self._open_body(request) as chunks:
            if content_type.startswith("multipart/form-data"):
                return await _parse_multipart(request, chunks, fields)
            body = io.BytesIO()
            async for chunk in chunks:
                body.write(chunk)
        content = body.getvalue()
        if content_type.startswith("application/x-www-form-urlencoded") and _ENCODED_FORM.match(content):
            return FormData(fields | await asyncio.to_thread(_parse_urlencoded, content), [])
        return FormData(fields, [UploadedFile(fields.get("name", "").rpartition("/")[2], content)])

    @asynccontextmanager
    async def _open_body(self, request: Request) -> AsyncIterator[AsyncGenerator[bytes]]:
        content_length = request.headers.get("content-length", "")
        now = asyncio.get_running_loop().time
        size = 0
        if content_length.isdecimal() and int(content_length) > MAX_MESSAGE_BYTES:
            raise PayloadTooLargeError(PAYLOAD_TOO_LARGE_MESSAGE)

        async def iter_chunks(timeout: asyncio.Timeout) -> AsyncGenerator[bytes]:
            nonlocal size
            async for chunk in request.stream():
                size += len(chunk)
                self._receiving_bytes += len(chunk)
                if size > MAX_MESSAGE_BYTES:
                    raise PayloadTooLargeError(PAYLOAD_TOO_LARGE_MESSAGE)
                reserved_bytes = _RESERVED_BYTES if size > _MAX_SMALL_UPLOAD_BYTES else 0
                if self._receiving_bytes > _MAX_RECEIVING_BYTES - reserved_bytes:
                    raise OverloadedError("too many large uploads are arriving at once; try again later")
                extended_deadline = (timeout.when() or 0) + len(chunk) / _MIN_BYTES_PER_SECOND
                timeout.reschedule(min(extended_deadline, now() + _IDLE_TIMEOUT_SECONDS))
                yield chunk

        try:
            async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS) as timeout:
                yield iter_chunks(timeout)
        except TimeoutError:
            raise UploadTimeoutError(f"the upload stalled after {size:,} bytes; try again") from None
        finally:
            self._receiving_bytes -= size


async def _parse_multipart(request: Request, chunks: AsyncGenerator[bytes], fields: dict[str, str]) -> FormData:
    parser = _InMemoryParser(
        request.headers, chunks, max_files=MAX_FILES, max_fields=_MAX_FIELDS, max_part_size=MAX_MESSAGE_BYTES
    )
    try:
        form = await parser.parse()
    except InputError:
        raise
    except (MultiPartException, ValueError) as error:
        raise InputError(f"the form cannot be read: {error}") from None
    uploads = (value for value in form.getlist("file") if isinstance(value, UploadFile))
    files = [UploadedFile(upload.filename, await upload.read()) for upload in uploads if upload.filename]
    await form.close()
    return FormData(fields | {name: value for name, value in form.items() if isinstance(value, str)}, files)


def _parse_urlencoded(content: bytes) -> dict[str, str]:
    try:
        return dict(parse_qsl(content.decode(errors="replace"), max_num_fields=_MAX_FIELDS))
    except ValueError as error:
        raise InputError(f"the form cannot be read: {error}") from None
