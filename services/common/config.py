"""A server's settings."""

from dataclasses import dataclass, field
from pathlib import Path

from foldcut.core.config import RuntimeConfig, Tls


@dataclass(frozen=True)
class ServerConfig:
    """The values of the flags that `foldcut-serve --help` describes."""

    listen: str = "127.0.0.1:50051"
    health: str | None = None
    metrics: str | None = None
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    jobs: int = 1
    max_queue: int = 256
    batch_residues: int | None = None
    features: str | None = None
    """The features service's address, for seqdomain."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    upstream_ca: Path | None = None
    max_connection_age: float | None = None
    drain_delay: float = 0.0
    grace: float = 25.0

    @property
    def upstream_tls(self) -> Tls | None:
        """The TLS files for calling other services. A server with a certificate presents it, and requires TLS."""
        ca = self.upstream_ca or self.tls_client_ca
        return Tls(ca, self.tls_cert, self.tls_key) if ca or self.tls_cert else None
