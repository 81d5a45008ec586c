"""The `foldcut-serve` command."""

import os
import sys
from dataclasses import fields, replace
from typing import Any

import click

from foldcut import __version__
from foldcut.cli.common import EXIT_USAGE_ERROR
from foldcut.cli.flags import COUNT, FILE, Decorator, GroupedCommand, add_flags, build_options
from foldcut.errors import FoldcutError, SetupError
from foldcut.options import ModelOptions

from .common.config import ServerConfig

_SECONDS = click.FloatRange(min=0)
_DEFAULT_LISTEN, _DEFAULT_WEB_LISTEN = ":50051", ":8080"
_ADDRESS_FLAGS = ("listen", "metrics", "health", "web_listen")


def _declare_address_flag(*names: str, help: str, **settings: Any) -> Decorator:
    return click.option(*names, metavar="HOST:PORT", help=help, **settings)


@click.command(
    cls=GroupedCommand, context_settings={"auto_envvar_prefix": "FOLDCUT", "help_option_names": ["-h", "--help"]}
)
@click.argument(
    "services",
    nargs=-1,
    required=True,
    envvar="FOLDCUT_SERVICES",
    metavar="SERVICE...",
    type=click.Choice(["features", "seqdomain", "structdomain", "web"]),
)
@_declare_address_flag("--listen", help=f"[default: {_DEFAULT_LISTEN}, or {_DEFAULT_WEB_LISTEN} for web alone]")
@click.option(
    "--default-host",
    default="127.0.0.1",
    show_default=True,
    metavar="HOST",
    help="The host for an address that is only :PORT.",
)
@_declare_address_flag("--metrics", help="Serve Prometheus metrics here.")
@_declare_address_flag("--health", help="Also serve gRPC health here, without TLS, for the kubelet.")
@click.option("--jobs", type=COUNT, help="Workers for each service.  [default: the container's CPU limit]")
@click.option(
    "--max-queue", type=COUNT, default=ServerConfig.max_queue, show_default=True, help="Maximum requests in flight."
)
@click.option("--batch-residues", type=COUNT, help="Maximum residues in a batch.  [default: by service and device]")
@add_flags(ModelOptions)
@_declare_address_flag("--features", help="seqdomain gets distdom's features from this service.")
@_declare_address_flag("--server", multiple=True, help="web sends chains to this service. Repeatable.")
@_declare_address_flag("--web-listen", help=f"web's address beside other services.  [default: {_DEFAULT_WEB_LISTEN}]")
@click.option("--tls-cert", type=FILE, help="This server's certificate chain.")
@click.option("--tls-key", type=FILE, help="Its private key.")
@click.option("--tls-client-ca", type=FILE, help="Require client certificates signed by this CA.")
@click.option("--upstream-ca", type=FILE, help="The CA for --features and --server.  [default: --tls-client-ca]")
@click.option("--max-connection-age", type=_SECONDS, help="Seconds until clients reconnect and discover new replicas.")
@click.option(
    "--drain-delay", type=_SECONDS, default=ServerConfig.drain_delay, help="Seconds to accept calls after SIGTERM."
)
@click.option(
    "--grace", type=_SECONDS, default=ServerConfig.grace, show_default=True, help="Seconds to finish work after that."
)
@click.option(
    "--otlp-endpoint",
    metavar="URL",
    envvar=["FOLDCUT_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"],
    help="Send traces to this OTLP/gRPC collector.",
)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@click.version_option(__version__, prog_name="foldcut-serve", allow_from_autoenv=False)  # Ignore FOLDCUT_VERSION.
def main(services: tuple[str, ...], **flags: Any) -> None:
    """Serve features, seqdomain, structdomain or web. The gRPC services share one port.

    Every option is also an environment variable: --max-queue is FOLDCUT_MAX_QUEUE.
    """
    default_environment = {"OPENBLAS_NUM_THREADS": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "GRPC_VERBOSITY": "NONE"}
    os.environ.update(default_environment | dict(os.environ))
    from .common import telemetry

    telemetry.start_logging(flags["log_level"])
    endpoint = flags["otlp_endpoint"]
    flush_traces = telemetry.start_tracing(endpoint, "-".join(["foldcut", *services])) if endpoint else None
    try:
        _configure_and_serve(list(dict.fromkeys(services)), flags)
    except FoldcutError as error:
        telemetry.log.error("%s", error)
        sys.exit(EXIT_USAGE_ERROR)
    finally:
        if flush_traces:
            flush_traces()


def _configure_and_serve(names: list[str], flags: dict[str, Any]) -> None:
    from foldcut.inference.device import count_usable_cores
    from foldcut.inference.snapshot import snapshot_models
    from foldcut.methods.registry import FEATURES_SPEC, get_methods_for_input
    from foldcut.run.gpu import select_device

    flags = flags | _resolve_addresses(names, flags)
    # Each service's default method decides whether the server gains from a GPU.
    structure_spec, sequence_spec = get_methods_for_input("structure")[0], get_methods_for_input("sequence")[0]
    specs = {{"features": FEATURES_SPEC, "structdomain": structure_spec}.get(name, sequence_spec) for name in names}
    settings = {field.name: flags[field.name] for field in fields(ServerConfig) if flags.get(field.name) is not None}
    settings["jobs"] = flags["jobs"] or count_usable_cores()
    with snapshot_models(build_options(ModelOptions, flags).build_runtime()) as runtime:
        runtime = replace(runtime, device=select_device(runtime, specs))
        _run_services(names, ServerConfig(runtime=runtime, **settings), flags["web_listen"], flags["server"])


def _resolve_addresses(names: list[str], flags: dict[str, Any]) -> dict[str, str]:
    """Return the HOST:PORT of each listener that `flags` configure for the services `names`."""
    from .common.server import join_address, split_address

    addresses = {name: flags[name] for name in _ADDRESS_FLAGS if flags[name]}
    if names == ["web"] and "listen" in addresses:
        addresses.setdefault("web_listen", addresses["listen"])
    addresses.setdefault("web_listen", _DEFAULT_WEB_LISTEN)
    addresses.setdefault("listen", _DEFAULT_LISTEN)
    return {name: join_address(*split_address(address, flags["default_host"])) for name, address in addresses.items()}


def _run_services(names: list[str], config: ServerConfig, web_address: str, servers: tuple[str, ...]) -> None:
    import asyncio

    from .common.server import serve
    from .common.service import Service
    from .features import FeaturesService
    from .seqdomain import SeqDomainService
    from .structdomain import StructDomainService

    service_classes: tuple[type[Service], ...] = FeaturesService, SeqDomainService, StructDomainService
    web_server = None
    if "web" in names:
        try:
            from .web.server import WebServer
        except ModuleNotFoundError:
            raise SetupError("web needs foldcut's `web` extra") from None
        web_server = WebServer(web_address, config, servers)
    asyncio.run(serve([cls(config) for cls in service_classes if cls.name in names], config, web_server))
