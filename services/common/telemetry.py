"""Metrics, traces and logs. No label, attribute or log line contains client data."""

import json
import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime

from opentelemetry import trace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(namespace="foldcut", registry=REGISTRY)

_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


def _build_counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"foldcut_{name}", description, ["service", *labels], registry=REGISTRY)


def _build_histogram(
    name: str, description: str, *labels: str, buckets: tuple[float, ...] = _SECONDS_BUCKETS
) -> Histogram:
    return Histogram(f"foldcut_{name}", description, ["service", *labels], registry=REGISTRY, buckets=buckets)


def _build_gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"foldcut_{name}", description, ["service", *labels], registry=REGISTRY)


REQUESTS = _build_counter("requests", "Unary calls and stream items, by gRPC status.", "rpc", "status")
LATENCY = _build_histogram("request_seconds", "Seconds from a request's arrival to its response.", "rpc")
CHAINS = _build_counter("chains", "Chains processed successfully.", "method")
RESIDUES = _build_counter("residues", "Residues in the chains processed successfully.", "method")
STAGE_SECONDS = _build_counter(
    "stage_seconds", "Time by stage: prepare (searches, upstream calls), read, method.", "stage"
)
QUEUE_DEPTH = _build_gauge("queue_depth", "Admitted requests that await a response.")
QUEUE_CAPACITY = _build_gauge("queue_capacity", "The maximum queue depth.")
BUFFERED_BYTES = _build_gauge("held_bytes", "Bytes of in-flight requests and of unread responses.", "kind")
QUEUE_WAIT = _build_histogram("queue_wait_seconds", "Seconds from enqueueing a request to the start of its batch.")
BATCH_SIZE = _build_histogram("batch_size", "Requests in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256))
READY = _build_gauge("ready", "1 from the end of warm-up to the start of shutdown.")

tracer = trace.get_tracer("foldcut")
log = logging.getLogger("foldcut")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            line["exception"] = record.exc_info[0].__name__  # The message may quote the input.
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line["trace_id"] = trace.format_trace_id(span.trace_id)
        return json.dumps(line)


def start_logging(level: str) -> None:
    """Log JSON lines to standard error: foldcut's from `level` up, and other packages' from WARNING up."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())


def start_tracing(endpoint: str, service_name: str) -> Callable[[], None]:
    """Export spans as `service_name` to the OTLP/gRPC `endpoint`, and return a function that flushes them."""
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": service_name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
    trace.set_tracer_provider(provider)
    return provider.shutdown
