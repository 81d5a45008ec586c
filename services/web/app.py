"""The routes of the web page and the JSON endpoint. An upload is held in memory for one request only."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from markupsafe import Markup
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from foldcut.core.envelope import Envelope
from foldcut.core.options import PredictionOptions
from foldcut.core.records import build_full_record
from foldcut.errors import FoldcutError, InputError, OverloadedError, UnavailableError
from foldcut.methods.registry import METHODS
from foldcut.run.job import JobConfig

from ..common import telemetry
from . import pages
from .request_body import BodyReader, FormData, PayloadTooLargeError, UploadedFile, UploadTimeoutError
from .runner import Runner
from .uploads import Upload, UploadLimitError

_EXAMPLE_PATH = pages.PACKAGE_DIRECTORY / "static" / "3hsy.pdb.gz"
_NDJSON = "application/x-ndjson"
_PROGRESS_INTERVAL_SECONDS = 0.5
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_HTTP_STATUSES = {
    PayloadTooLargeError: 413,
    UploadTimeoutError: 408,
    UploadLimitError: 400,
    InputError: 400,
    OverloadedError: 503,
    UnavailableError: 503,
    FoldcutError: 500,
}
_CLIENT_CLOSED_REQUEST = 499  # nginx's convention


@dataclass
class _Progress:
    """Counts an upload's inputs, once for each method."""

    done: int = 0
    total: int = 0

    def increment(self) -> None:
        self.done += 1


class _Handlers:
    def __init__(self, runner: Runner, cath_names: Mapping[str, str]) -> None:
        self._runner, self._cath_names = runner, cath_names
        self._body_reader = BodyReader()

    async def handle_api(self, request: Request) -> Response:
        """Respond to `request` with a JSON record for each chain."""
        try:
            form = await self._body_reader.read_form(request)
            records = await _cancel_on_disconnect(request, self._build_records(form))
            return JSONResponse({"results": records}, headers=_HEADERS)
        except FoldcutError as error:
            return _build_error_response(error)

    async def handle_form(self, request: Request) -> Response:
        """Respond to `request` with progress lines for the page's script, or with a whole page if it runs none."""
        accepts_ndjson = request.headers.get("accept") == _NDJSON
        fields: dict[str, str] = {}
        try:
            form = await self._body_reader.read_form(request)
            if accepts_ndjson:
                headers = _HEADERS | {"X-Accel-Buffering": "no"}  # Otherwise nginx buffers the progress lines.
                return StreamingResponse(self._stream_progress(form), headers=headers, media_type=_NDJSON)
            fields = form.fields
            report, error = await _cancel_on_disconnect(request, self._build_report(form, _Progress()))
            return HTMLResponse(pages.render_page(fields, report), _get_http_status(error), _HEADERS)
        except FoldcutError as error:
            if accepts_ndjson:
                return _build_error_response(error)
            return HTMLResponse(pages.render_page(fields, error=error), _get_http_status(error), _HEADERS)

    async def _stream_progress(self, form: FormData) -> AsyncIterator[str]:
        """Yield progress lines, and then the report or an error. Starlette cancels this on a disconnect."""
        progress, status = _Progress(), _CLIENT_CLOSED_REQUEST
        report_task = asyncio.create_task(self._build_report(form, progress))
        try:
            while not report_task.done():
                yield json.dumps(vars(progress)) + "\n"
                await asyncio.wait([report_task], timeout=_PROGRESS_INTERVAL_SECONDS)
            report, error = report_task.result()
            yield json.dumps(vars(progress)) + "\n"
            status, last_line = _get_http_status(error), {"html": str(report)}
        except FoldcutError as error:
            status, last_line = _get_http_status(error), {"error": str(error)}
        finally:
            report_task.cancel()
            telemetry.REQUESTS.labels("web", "page", status).inc()
        yield json.dumps(last_line) + "\n"

    async def _build_records(self, form: FormData) -> list[dict[str, object]]:
        details = form.fields.get("boundaries", "").lower() in ("1", "true", "yes")
        job = JobConfig(_parse_options(form.fields, details=details))
        async with self._admit_upload(form) as upload:
            envelopes = await self._runner.run(upload.sources, job, on_progress=lambda: None)
            if error := _find_total_failure(envelopes):
                raise error
            return [build_full_record(result) for envelope in envelopes for result in envelope.results]

    async def _build_report(self, form: FormData, progress: _Progress) -> tuple[Markup, FoldcutError | None]:
        """Return the report's HTML, and the first error if every chain failed."""
        job = JobConfig(_parse_options(form.fields, details=True), domain_files=True)
        compared_method = _parse_method(form.fields.get("compare", ""))
        async with self._admit_upload(form) as upload:
            compared_sources = [
                source
                for source in upload.sources
                if compared_method not in (None, job.get_method_spec(source.is_structure).name)
            ]
            progress.total = len(upload.sources) + len(compared_sources)
            runs = [await self._runner.run(upload.sources, job, progress.increment)]
            if compared_sources:
                compared_job = replace(job, options=replace(job.options, method=compared_method))
                envelopes = await self._runner.run(compared_sources, compared_job, progress.increment)
                by_source = dict(zip(compared_sources, envelopes, strict=True))
                # A source that has already run with the compared method shares its envelope between the runs.
                runs.append([by_source.get(*pair) for pair in zip(upload.sources, runs[0], strict=True)])
            report = await asyncio.to_thread(pages.render_results, runs, upload, self._cath_names)
            return report, _find_total_failure([envelope for envelopes in runs for envelope in envelopes])

    @asynccontextmanager
    async def _admit_upload(self, form: FormData) -> AsyncIterator[Upload]:
        """Hold a queue slot for the fully received `form`, and yield its scanned files."""
        files, admission = _collect_files(form), self._runner.scheduler.admission
        size = sum(len(file.content) for file in files)
        admission.acquire_nowait(size)
        scan_task = asyncio.create_task(asyncio.to_thread(Upload, files))
        try:
            yield await asyncio.shield(scan_task)
        finally:  # A thread cannot be cancelled, and holds its memory until it ends.
            scan_task.add_done_callback(lambda _: admission.release(size))


def build_app(runner: Runner, cath_names: Mapping[str, str]) -> Starlette:
    """Return the application that runs uploads on `runner`. `cath_names` maps CATH codes to names."""
    handlers = _Handlers(runner, cath_names)
    routes = [
        Route("/", lambda _: HTMLResponse(pages.render_page({}), headers=_HEADERS)),
        Route("/", partial(_count_request, "page", handlers.handle_form), methods=["POST"]),
        Route("/api/predict", partial(_count_request, "api", handlers.handle_api), methods=["POST"]),
    ]
    return Starlette(routes=routes)


def _collect_files(form: FormData) -> list[UploadedFile]:
    if "example" in form.fields:
        return [UploadedFile(_EXAMPLE_PATH.name, _EXAMPLE_PATH.read_bytes())]
    pasted_text = form.fields.get("sequences", "").strip()
    if not (pasted_text or form.files):
        raise InputError("paste a sequence or choose a file first")
    return [UploadedFile("pasted", pasted_text.encode()), *form.files] if pasted_text else form.files


def _parse_method(name: str) -> str | None:
    if name and name not in METHODS:
        raise InputError(f"unknown method {name[:40]!r}: choose from {', '.join(METHODS)}")
    return name or None


def _parse_options(fields: Mapping[str, str], *, details: bool) -> PredictionOptions:
    chain_list = "" if "example" in fields else fields.get("chain", "")
    chains = tuple(name.strip() for name in chain_list.split(",") if name.strip())
    return PredictionOptions(_parse_method(fields.get("method", "")), chains=chains, annotate=True, details=details)


async def _count_request(
    rpc_label: str, handler: Callable[[Request], Awaitable[Response]], request: Request
) -> Response:
    """Return `handler(request)`, and count its status. A streamed response counts itself when it ends."""
    try:
        response = await handler(request)
    except ClientDisconnect:
        response = Response(status_code=_CLIENT_CLOSED_REQUEST)
    if response.status_code == _HTTP_STATUSES[UploadTimeoutError]:
        response.headers["Connection"] = "close"
    if not isinstance(response, StreamingResponse):
        telemetry.REQUESTS.labels("web", rpc_label, response.status_code).inc()
    return response


async def _cancel_on_disconnect[T](request: Request, awaitable: Awaitable[T]) -> T:
    # After the body, the only message that a request can receive is a disconnect.
    task, disconnect = asyncio.ensure_future(awaitable), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()


def _find_total_failure(envelopes: list[Envelope]) -> FoldcutError | None:
    """Return the first error if every result has one."""
    errors = [result.error for envelope in envelopes for result in envelope.results]
    return errors[0] if all(errors) else None


def _get_http_status(error: FoldcutError | None) -> int:
    return next((status for error_type, status in _HTTP_STATUSES.items() if isinstance(error, error_type)), 200)


def _build_error_response(error: FoldcutError) -> Response:
    return JSONResponse({"error": str(error)}, _get_http_status(error), _HEADERS)
