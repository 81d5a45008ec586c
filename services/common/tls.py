"""Server-side TLS for gRPC and HTTPS. Each handshake uses the current certificate files."""

import ssl
from collections.abc import Callable
from pathlib import Path

import grpc

from foldcut.errors import SetupError
from foldcut.remote.tls_files import TlsReloader, read_pem

from .config import ServerConfig


def build_server_credentials(config: ServerConfig) -> grpc.ServerCredentials | None:
    """Return gRPC credentials from the TLS files in `config`, or None if it has none."""
    if not (reloader := _build_reloader(config, _load_grpc_certificates)):
        return None
    # gRPC keeps its certificates if given None, which its type stubs omit, or a key that does not match.
    return grpc.dynamic_ssl_server_credentials(reloader.current, reloader.reload, bool(config.tls_client_ca))  # type: ignore[arg-type]


def build_ssl_context(config: ServerConfig) -> ssl.SSLContext | None:
    """Return an HTTPS context from the TLS files in `config`, or None if it has none."""
    if not (reloader := _build_reloader(config, _load_ssl_context)):
        return None

    def select_context(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = reloader.reload() or reloader.current

    reloader.current.sni_callback = select_context  # Called in every handshake, even without a server name.
    return reloader.current


def _build_reloader[T](config: ServerConfig, load: Callable[[Path, Path, Path | None], T]) -> TlsReloader[T] | None:
    cert, key, client_ca = paths = config.tls_cert, config.tls_key, config.tls_client_ca
    if not any(paths):
        return None
    if not (cert and key):
        raise SetupError("TLS needs both --tls-cert and --tls-key")
    return TlsReloader(paths, lambda: load(cert, key, client_ca))


def _load_grpc_certificates(cert: Path, key: Path, client_ca: Path | None) -> grpc.ServerCertificateConfiguration:
    root_certificates = read_pem(client_ca) if client_ca else None
    return grpc.ssl_server_certificate_configuration([(read_pem(key), read_pem(cert))], root_certificates)


def _load_ssl_context(cert: Path, key: Path, client_ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key)
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise SetupError(f"the TLS files cannot be loaded: {error}") from None
    return context
