"""RuntimeConfig: a run's device, model directories and databases, or its servers. It is sent to the workers."""

from dataclasses import dataclass
from pathlib import Path

from foldcut.errors import SetupError

DEVICES = ("auto", "cpu", "cuda")
PLDDT_CHOICES = ("auto", "yes", "no")
RETRY_SECONDS = 60.0


@dataclass(frozen=True)
class Tls:
    """A client's PEM files. Without `ca`, the server is checked against the usual public authorities."""

    ca: Path | str | None = None
    cert: Path | str | None = None
    key: Path | str | None = None
    server_name: str | None = None
    """The name in the server's certificate, if it is not the one in its address."""


@dataclass(frozen=True)
class Databases:
    """The sequence databases for distdom's profile searches."""

    blast: Path | None = None
    hhblits: Path | None = None
    timeout: float = 3600.0
    """The timeout of one search, in seconds."""
    max_searches: int = 4
    """The maximum number of concurrent searches, over all processes that share a cache directory."""
    cache_mib: float = 4096.0
    """The maximum size of the cached search results."""

    def __bool__(self) -> bool:
        return bool(self.blast or self.hhblits)


@dataclass(frozen=True)
class RuntimeConfig:
    """Where the methods run and where their models are. A process loads each method once for each distinct value."""

    device: str = "auto"
    model_dir: Path | None = None
    esm_dir: Path | None = None
    databases: Databases = Databases()
    library: Path | None = None
    """A reference library to use instead of the shipped one."""
    servers: tuple[str, ...] = ()
    tls: Tls | None = None
    retry_for: float = RETRY_SECONDS
    padded: bool = False
    """Run the float, batched graphs that a GPU runs, even on a CPU."""

    def __post_init__(self) -> None:
        check_choice("device", self.device, DEVICES)
        if self.servers and (self.databases or self.model_dir or self.library or self.device == "cuda"):
            raise SetupError("--server cannot be combined with --device cuda, --model-dir, --library or a database")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Raise SetupError, naming the parameter `name`, unless `value` is one of `choices`."""
    if value not in choices:
        raise SetupError(f"unknown {name} {value[:40]!r}: choose from {', '.join(choices)}")
