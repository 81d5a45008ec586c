"""Opens gRPC channels with foldcut's options: load balancing, keepalive, retry policy and TLS."""

import ipaddress
import json
import re

import grpc

from foldcut.core.config import Tls
from foldcut.errors import SetupError

from .protocol import KEEPALIVE_MILLISECONDS, MESSAGE_LIMITS, SERVICES
from .tls_files import read_pem

_CHANNEL_OPTIONS = [
    *MESSAGE_LIMITS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 5000),
    ("grpc.keepalive_time_ms", KEEPALIVE_MILLISECONDS),  # A lost node sends no TCP reset.
    ("grpc.http2.max_pings_without_data", 0),
]
_UNARY_RETRY_CONFIG = {
    "name": [{"service": spec.full_name, "method": spec.unary.name} for spec in SERVICES.values()],
    "retryPolicy": {
        "maxAttempts": 5,  # gRPC's maximum
        "initialBackoff": "0.02s",
        "maxBackoff": "0.2s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"],
    },
}


def open_channel(target: str, tls: Tls | None, *, retry_unary: bool) -> grpc.Channel:
    """Return a round-robin channel to `target`, secured by `tls`. With `retry_unary`, gRPC retries unary calls."""
    if target.startswith(("http://", "https://")):
        raise SetupError(f"a server address must be HOST:PORT, got {target}")
    config = {"loadBalancingConfig": [{"round_robin": {}}], "methodConfig": [_UNARY_RETRY_CONFIG] * retry_unary}
    options = [*_CHANNEL_OPTIONS, ("grpc.service_config", json.dumps(config))]
    if _is_loopback(target):
        options.append(("grpc.enable_http_proxy", 0))  # A proxy would connect to its own loopback.
    if tls is None:
        return grpc.insecure_channel(target, options)
    if bool(tls.cert) != bool(tls.key):
        raise SetupError("a TLS certificate and its key must be given together")
    if tls.server_name:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    pem_contents = (read_pem(path) if path else None for path in (tls.ca, tls.key, tls.cert))
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(*pem_contents), options)


def _is_loopback(target: str) -> bool:
    first_address = re.sub(r"^(dns|ipv4|ipv6):/*", "", target).partition(",")[0]
    host = first_address.rpartition(":")[0].strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return address.is_loopback or address.is_unspecified
