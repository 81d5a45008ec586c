"""The RPCs of the three services, and the mapping between foldcut's errors and gRPC's status codes."""

from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from foldcut import errors
from foldcut.core.limits import MAX_MESSAGE_BYTES
from foldcut.v1 import common_pb2, features_pb2, seqdomain_pb2, structdomain_pb2

MESSAGE_LIMITS = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
KEEPALIVE_MILLISECONDS = 20_000

_STATUS_CODES: dict[type[errors.FoldcutError], StatusCode] = {
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.SetupError: StatusCode.FAILED_PRECONDITION,
    errors.SearchError: StatusCode.ABORTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.DeadlineError: StatusCode.DEADLINE_EXCEEDED,
    errors.WorkerError: StatusCode.INTERNAL,
}


@dataclass(frozen=True)
class RpcSpec:
    """One RPC. `request` and `response` are its message classes."""

    name: str
    path: str
    request: Any
    response: Any


@dataclass(frozen=True)
class ServiceSpec:
    """A service's name and its three RPCs."""

    full_name: str
    unary: RpcSpec
    stream: RpcSpec
    info: RpcSpec


def _build_service_spec(service: ServiceDescriptor) -> ServiceSpec:
    rpcs = (
        RpcSpec(
            rpc.name,
            f"/{service.full_name}/{rpc.name}",
            GetMessageClass(rpc.input_type),
            GetMessageClass(rpc.output_type),
        )
        for rpc in service.methods
    )
    return ServiceSpec(service.full_name, *rpcs)


SERVICES = {
    "structdomain": _build_service_spec(structdomain_pb2.DESCRIPTOR.services_by_name["StructDomainService"]),
    "seqdomain": _build_service_spec(seqdomain_pb2.DESCRIPTOR.services_by_name["SeqDomainService"]),
    "features": _build_service_spec(features_pb2.DESCRIPTOR.services_by_name["FeaturesService"]),
}
FEATURES_SERVICE = "features"
SERVICE_BY_INPUT_KIND = {"structure": "structdomain", "sequence": "seqdomain"}
"""The service that offers the methods for each type of input."""


def get_status_code(error: errors.FoldcutError) -> StatusCode:
    """Return the gRPC status code for `error`."""
    return next((code for kind, code in _STATUS_CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL)


def decode_error(code: int, message: str) -> errors.FoldcutError:
    """Return the error with `message` for the numeric status `code`. An unmapped code gives a SetupError."""
    return next((kind for kind, status in _STATUS_CODES.items() if status.value[0] == code), errors.SetupError)(message)


def encode_error(error: errors.FoldcutError) -> common_pb2.Error:
    """Return `error` as the message that a stream item or a chain carries."""
    return common_pb2.Error(code=get_status_code(error).value[0], message=str(error))
