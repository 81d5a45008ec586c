"""Calls to one or more servers, with routing by service, deadlines and failover."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import grpc

from foldcut.core.config import RETRY_SECONDS, Tls
from foldcut.errors import DeadlineError, FoldcutError, NotOfferedError, OverloadedError, SetupError, UnavailableError

from .channels import open_channel
from .protocol import FEATURES_SERVICE, SERVICES, RpcSpec, decode_error
from .tls_files import TlsReloader

_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.02, 2.0
_TRANSIENT_ERRORS = (UnavailableError, OverloadedError)


class CallOptions:
    """The `timeout` in seconds and the `metadata` shared by one request's RPCs.

    With `cancellable`, `cancel` also interrupts a running unary call, at the cost of a thread for each.
    """

    def __init__(
        self, timeout: float | None = None, metadata: Sequence[tuple[str, str]] = (), *, cancellable: bool = False
    ) -> None:
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self.metadata = tuple(metadata)
        self.cancellable = cancellable
        self._cancelled = threading.Event()
        self._running_rpcs: set[grpc.Future[Any]] = set()

    def get_remaining_seconds(self) -> float | None:
        """Return the seconds until the deadline, if there is one. Raises DeadlineError after it, or after `cancel`."""
        if self._cancelled.is_set():
            raise DeadlineError("the call was cancelled")
        if self._deadline is None:
            return None
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise DeadlineError("the deadline passed")
        return seconds

    def register_rpc(self, rpc: Any) -> None:
        """Make `cancel` cancel the running `rpc`."""
        self._running_rpcs.add(rpc)
        rpc.add_done_callback(self._running_rpcs.discard)
        if self._cancelled.is_set():
            rpc.cancel()

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or until the deadline or `cancel`."""
        self._cancelled.wait(min(seconds, self.get_remaining_seconds() or seconds))

    def cancel(self) -> None:
        """Cancel the running RPCs and prevent new ones. Any thread may call this."""
        self._cancelled.set()
        for rpc in list(self._running_rpcs):
            rpc.cancel()


class _RetryBudget:
    """Allows `seconds` of consecutive failures."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._first_failure_time: float | None = None

    def reset(self) -> None:
        self._first_failure_time = None

    def get_backoff_delay(self) -> float | None:
        """Return a jittered delay in seconds that grows with the time spent failing, or None if the budget is spent."""
        now = time.monotonic()
        self._first_failure_time = self._first_failure_time or now
        if (elapsed := now - self._first_failure_time) >= self._seconds:
            return None
        return min(_MIN_BACKOFF_SECONDS + elapsed, _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)


class Connection:
    """Channels to `targets`, secured by `tls`. Calls rotate over the targets that offer their service.

    gRPC's retry policy covers a brief failure of a unary call. It stops after five attempts and cannot change target
    or resume a stream, so this class repeats the call until it has failed for `retry_for` seconds.
    """

    def __init__(self, targets: Sequence[str], tls: Tls | None = None, retry_for: float = RETRY_SECONDS) -> None:
        if not targets:
            raise SetupError("no server address was given")
        self._targets, self._retry_for = list(dict.fromkeys(targets)), retry_for
        self._call_counter = count(random.randrange(len(targets)))
        self._not_offered: set[tuple[str, str]] = set()
        self._opened_channels: list[grpc.Channel] = []  # includes replaced ones, which may have calls in flight
        self._is_closed = False
        # gRPC reads a client's TLS files once, so a renewal needs new channels.
        self._channels = TlsReloader((tls.ca, tls.cert, tls.key) if tls else (), partial(self._open_channels, tls))

    def close(self) -> None:
        """Close the channels, which cancels their calls."""
        self._is_closed = True
        for channel in self._opened_channels:
            channel.close()

    def wait_for_any_server(self, seconds: float) -> None:
        """Raise SetupError unless a server responds within `seconds`, so that a wrong address fails quickly."""
        rpc = SERVICES[FEATURES_SERVICE].info

        def send_probe(channel: grpc.Channel) -> None:
            try:
                _invoke_unary(rpc, rpc.request(), CallOptions(seconds), channel)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:  # That status also comes from a live server.
                    raise

        try:
            self._call_with_failover("the server", CallOptions(), send_probe, _RetryBudget(seconds))
        except (UnavailableError, DeadlineError) as error:
            raise SetupError(str(error)) from None

    def get_info(self, service: str, options: CallOptions) -> Any:
        """Return the ServiceInfo of a server that offers `service`, within the deadline in `options`."""
        rpc = SERVICES[service].info
        return self._call_with_failover(service, options, partial(_invoke_unary, rpc, rpc.request(), options)).info

    def call_unary(self, service: str, request: Any, options: CallOptions) -> Any:
        """Return the response of `service` to `request`, within the deadline in `options`."""
        attempt = partial(_invoke_unary, SERVICES[service].unary, request, options)
        return self._call_with_failover(service, options, attempt)

    def call_stream(self, service: str, requests: Sequence[Any], options: CallOptions) -> list[Any]:
        """Stream `requests` to `service` with `options`, and return the response or the error of each, in order.

        After a transient failure, only the requests without a response are sent again.
        """
        rpc, retry_budget = SERVICES[service].stream, _RetryBudget(self._retry_for)
        responses: dict[int, Any] = {}

        def send_remaining(channel: grpc.Channel) -> None:
            remaining = [index for index in range(len(requests)) if index not in responses]
            items = (rpc.request(id=str(index), request=requests[index]) for index in remaining)
            open_stream = channel.stream_stream(rpc.path, rpc.request.SerializeToString, rpc.response.FromString)
            stream = open_stream(items, options.get_remaining_seconds(), options.metadata)
            options.register_rpc(stream)
            transient_error: FoldcutError = UnavailableError("the stream ended before its last response")
            for item in stream:
                value = decode_error(item.error.code, item.error.message) if item.HasField("error") else item.response
                if isinstance(value, _TRANSIENT_ERRORS):
                    transient_error = value
                else:
                    responses[int(item.id)] = value
                    retry_budget.reset()
            if len(responses) < len(requests):
                raise transient_error

        self._call_with_failover(service, options, send_remaining, retry_budget)
        return [responses[index] for index in range(len(requests))]

    def _open_channels(self, tls: Tls | None) -> dict[str, grpc.Channel]:
        if self._is_closed:
            raise SetupError("the connection is closed")
        retry_unary = len(self._targets) == 1 and self._retry_for > 0  # With several targets, failover is faster.
        channels = {target: open_channel(target, tls, retry_unary=retry_unary) for target in self._targets}
        self._opened_channels += channels.values()
        return channels

    def _call_with_failover[T](
        self,
        service: str,
        options: CallOptions,
        attempt: Callable[[grpc.Channel], T],
        retry_budget: _RetryBudget | None = None,
    ) -> T:
        """Run `attempt` on each target in turn, with a backoff delay after each pass, until one succeeds."""
        retry_budget = retry_budget or _RetryBudget(self._retry_for)
        first_index, failure_count = next(self._call_counter), 0
        while targets := [target for target in self._targets if (target, service) not in self._not_offered]:
            target = targets[(first_index + failure_count) % len(targets)]
            try:
                return attempt((self._channels.reload() or self._channels.current)[target])
            except (grpc.RpcError, grpc.FutureCancelledError, *_TRANSIENT_ERRORS) as rpc_error:
                options.get_remaining_seconds()  # Raises if the client's deadline or cancellation was the cause.
                error = _convert_error(rpc_error)
            if isinstance(error, NotOfferedError):
                self._not_offered.add((target, service))
                continue
            if not isinstance(error, _TRANSIENT_ERRORS):
                raise error
            failure_count += 1
            if failure_count % len(targets) == 0:
                if (delay := retry_budget.get_backoff_delay()) is None:
                    raise type(error)(f"{service} at {', '.join(targets)} is unavailable: {error}")
                options.sleep(delay)
        self._not_offered -= {(target, service) for target in self._targets}  # The service may be started later.
        addresses = ", ".join(self._targets)
        raise NotOfferedError(f"no server at {addresses} offers {service}; start `foldcut-serve {service}`")


def _convert_error(error: Exception) -> FoldcutError:
    if isinstance(error, FoldcutError):
        return error
    # Cancellation by the client has been ruled out, so the server has stopped.
    if not isinstance(error, grpc.RpcError) or error.code() == grpc.StatusCode.CANCELLED:
        return UnavailableError("the server cancelled the call")
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return NotOfferedError()
    return decode_error(error.code().value[0], error.details() or error.code().name)


def _invoke_unary(rpc: RpcSpec, request: Any, options: CallOptions, channel: grpc.Channel) -> Any:
    invoke = channel.unary_unary(rpc.path, rpc.request.SerializeToString, rpc.response.FromString)
    arguments = request, options.get_remaining_seconds(), options.metadata
    if not options.cancellable:
        return invoke(*arguments)
    future = invoke.future(*arguments)
    options.register_rpc(future)
    return future.result()
