"""The unary, streaming and Info RPCs of every gRPC service."""

import asyncio
import time
from typing import Any, cast

import grpc

import foldcut
from foldcut.core.limits import MAX_MESSAGE_BYTES, MAX_UPLOAD_BYTES
from foldcut.core.text import to_printable
from foldcut.diagnostics.model_check import build_smoke_test, describe_mismatch, validate_smoke_tests
from foldcut.errors import FoldcutError, InputError, WorkerError
from foldcut.remote.protocol import get_status_code
from foldcut.run.backends import LocalBackend
from foldcut.v1.common_pb2 import MethodInfo, ServiceInfo

from . import telemetry
from .call_limiter import CallContext, CallLimiter
from .config import ServerConfig
from .instrumentation import CallObserver
from .scheduler import Scheduler
from .service import Service, parse_request
from .stream import Stream, StreamResources

_MAX_NAME_LENGTH, _MAX_STATUS_LENGTH = 200, 600  # characters; a status message travels in a size-limited header


class Servicer:
    """Serves the RPCs of `service`, with a queue and workers sized by `config`."""

    def __init__(self, service: Service, config: ServerConfig) -> None:
        self._service = service
        self._ready = asyncio.Event()
        self._scheduler = Scheduler(
            service.name, config, config.max_queue, service.cpu_batch_residues, service.large_residues
        )
        self._info = _build_info(service, config, self._scheduler.batch_residues)
        self._unary_limiter = CallLimiter()
        self._streams = StreamResources(service.spec.stream, self._scheduler.admission, self._process_request)
        self._prepare_seconds = telemetry.STAGE_SECONDS.labels(service.name, "prepare")
        self._counters = {
            method: (telemetry.CHAINS.labels(service.name, method), telemetry.RESIDUES.labels(service.name, method))
            for method in (spec.name for spec in service.method_specs)
        }
        response_buffer = self._streams.response_buffer
        telemetry.BUFFERED_BYTES.labels(service.name, "answers").set_function(lambda: response_buffer.buffered_bytes)

    def build_handlers(self) -> grpc.GenericRpcHandler:
        """Return the RPC handlers. They parse messages themselves, to know each size and report malformed ones."""
        spec = self._service.spec
        handlers: dict[str, Any] = {
            # Identical to a unary call on the wire, but can be rejected before its message is read.
            spec.unary.name: grpc.stream_unary_rpc_method_handler(self._handle_unary),
            spec.stream.name: grpc.stream_stream_rpc_method_handler(self._handle_stream),
            spec.info.name: grpc.unary_unary_rpc_method_handler(self._handle_info),
        }
        return grpc.method_handlers_generic_handler(spec.full_name, handlers)

    async def warm_up(self) -> None:
        """Load and smoke-test every model in every worker. Raises SetupError if a model is unusable."""
        tasks = [build_smoke_test(job) for job in self._service.build_warm_up_jobs()]
        batches = await asyncio.gather(*map(asyncio.wrap_future, self._scheduler.pool.submit_to_all_workers(tasks)))
        failed_batches = (batch for batch in batches if any(envelope.results[0].error for envelope in batch))
        envelopes = next(failed_batches, batches[0])
        await asyncio.to_thread(validate_smoke_tests, tasks, envelopes)
        for task, envelope in zip(tasks, envelopes, strict=True):
            if mismatch := describe_mismatch(envelope.results[0]):  # Serving an inaccurate model is allowed.
                telemetry.log.warning("%s does not give the expected result: %s", task.method_spec.name, mismatch)
        self._ready.set()

    def evict_idle_streams(self) -> None:
        """End each stream that has no item in flight with UNAVAILABLE, for a shutdown."""
        while self._streams.call_limiter.evict_idle_call("the server is shutting down"):
            pass

    def close(self) -> None:
        """Stop the workers and close the service."""
        self._scheduler.pool.close()
        self._service.close()

    async def _handle_info(self, _: bytes, context: CallContext) -> bytes:
        return bytes(self._service.spec.info.response(info=self._info).SerializeToString())

    async def _handle_unary(self, _: object, context: CallContext) -> bytes:
        rpc, admission = self._service.spec.unary, self._scheduler.admission

        async def read_and_process() -> Any:
            admission.check_capacity()
            with self._unary_limiter.acquire_slot():
                content = await self._unary_limiter.read_message(context)
            if content is None:
                raise InputError("the call has no request message")
            admission.acquire_nowait(len(content))
            try:
                return await self._process_request(parse_request(rpc, content), "", context)
            finally:
                admission.release(len(content))

        response = await CallObserver(self._service.name, rpc, context).observe(read_and_process)
        if isinstance(response, FoldcutError):
            _set_error_status(context, response)
            return b""
        return bytes(response.SerializeToString())

    async def _handle_stream(self, _: object, context: CallContext) -> None:
        try:
            await Stream(self._streams, context, CallObserver(self._service.name, self._streams.rpc, context)).run()
        except* FoldcutError as errors:
            _set_error_status(context, cast(FoldcutError, errors.exceptions[0]))
        except* grpc.aio.BaseError, asyncio.InvalidStateError:
            telemetry.log.debug("a client disconnected during a stream")

    async def _process_request(self, request: Any, item_id: str, context: CallContext) -> Any:
        name = to_printable((request.name or item_id or "request")[:_MAX_NAME_LENGTH])
        try:
            task = self._service.build_task(request, name)
        except InputError as error:
            raise error.about(name) from None
        await self._ready.wait()
        start_time = time.monotonic()
        task = await self._service.prepare_task(task, context.time_remaining)
        self._prepare_seconds.inc(time.monotonic() - start_time)
        results = (await self._scheduler.batcher.run(task)).results
        chain_lengths = [len(result.chain) for result in results if result.chain and not result.error]
        if not chain_lengths:
            raise results[0].error or WorkerError("the worker returned no result")
        chain_counter, residue_counter = self._counters[task.method_spec.name]
        chain_counter.inc(len(chain_lengths))
        residue_counter.inc(sum(chain_lengths))
        return self._service.build_response(request, results)


def _build_info(service: Service, config: ServerConfig, batch_residues: int) -> ServiceInfo:
    backend = LocalBackend(service.runtime)
    return ServiceInfo(
        service=service.name,
        version=foldcut.__version__,
        device=config.runtime.device,
        methods=[
            MethodInfo(name=spec.name, label=backend.get_method_label(spec.name), max_residues=spec.max_residues)
            for spec in service.method_specs
        ],
        max_message_bytes=MAX_MESSAGE_BYTES,
        max_decompressed_bytes=MAX_UPLOAD_BYTES,
        max_queue=config.max_queue,
        batch_residues=batch_residues,
        workers=config.jobs,
        library=service.library_id,
    )


def _set_error_status(context: CallContext, error: FoldcutError) -> None:
    context.set_code(get_status_code(error))
    context.set_details(str(error)[:_MAX_STATUS_LENGTH])
