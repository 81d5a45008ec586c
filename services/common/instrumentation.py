"""Metrics, spans and error logs for the requests of a gRPC call."""

import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from grpc import StatusCode
from opentelemetry import propagate, trace

from foldcut.errors import FoldcutError, WorkerError
from foldcut.remote.protocol import RpcSpec, get_status_code

from . import telemetry
from .call_limiter import CallContext

_UNLOGGED_STATUSES = (StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED, StatusCode.DEADLINE_EXCEEDED)
_CLOCK_SKEW_SECONDS = 0.05  # The client's deadline may expire this long before the server's.


class CallObserver:
    """Instruments the call `context` to `rpc` of `service_name`: one request, or each item of a stream."""

    def __init__(self, service_name: str, rpc: RpcSpec, context: CallContext) -> None:
        self._service_name, self._rpc, self._context = service_name, rpc, context
        is_traced = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        self._trace_context = propagate.extract(dict(context.invocation_metadata() or ())) if is_traced else None

    async def observe(self, handler: Callable[[], Awaitable[Any]]) -> Any:
        """Run `handler` for one request, and return its response or its failure as a FoldcutError."""
        start_time, status, span = time.monotonic(), StatusCode.CANCELLED, None
        if self._trace_context is not None:
            name = self._rpc.path.removeprefix("/")
            span = telemetry.tracer.start_span(name, self._trace_context, trace.SpanKind.SERVER, {"rpc.system": "grpc"})
        with trace.use_span(span, end_on_exit=True, record_exception=False) if span else nullcontext():
            try:
                response = await handler()
                status = StatusCode.OK
            except Exception as error:
                response = self._convert_error(error)
                status = get_status_code(response)
            finally:
                self._record_status(status, time.monotonic() - start_time, span)
        return response

    def _convert_error(self, error: Exception) -> FoldcutError:
        """Log `error` if the server is at fault, and return a copy without the traceback, which retains the request."""
        if isinstance(error, FoldcutError):
            converted = type(error)(str(error))
        else:
            converted = WorkerError(f"internal error: {type(error).__name__}")
        if (status := get_status_code(converted)) not in _UNLOGGED_STATUSES:
            fields = {"service": self._service_name, "rpc": self._rpc.name, "status": status.name}
            telemetry.log.warning("request failed", exc_info=error, extra={"fields": fields})
        error.__traceback__ = None  # Break the reference cycle between a result's error and the frames that hold it.
        return converted

    def _record_status(self, status: StatusCode, seconds: float, span: trace.Span | None) -> None:
        if status is StatusCode.CANCELLED and self._is_past_deadline():
            status = StatusCode.DEADLINE_EXCEEDED
        telemetry.REQUESTS.labels(self._service_name, self._rpc.name, status.name).inc()
        if status is StatusCode.OK:
            telemetry.LATENCY.labels(self._service_name, self._rpc.name).observe(seconds)
        if span:
            span.set_attribute("rpc.grpc.status_code", status.value[0])
            span.set_status(trace.StatusCode.UNSET if status is StatusCode.OK else trace.StatusCode.ERROR)

    def _is_past_deadline(self) -> bool:
        remaining_seconds = self._context.time_remaining()
        return remaining_seconds is not None and remaining_seconds < _CLOCK_SKEW_SECONDS
