"""The entry points' options. Keyword parameters and command-line flags are both generated from these classes."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from foldcut.core.config import DEVICES, Databases, RuntimeConfig, Tls
from foldcut.core.options import OptionSpec, PathLike, PredictionOptions, declare_option, to_absolute_path, to_tuple
from foldcut.errors import SetupError
from foldcut.methods.registry import METHODS
from foldcut.run.job import JobConfig

_model_option = partial(declare_option, "Models and databases")
_worker_option = partial(declare_option, "Where it runs")


# A dataclass compiles each generated method at start-up, so these classes omit __eq__ and __repr__.
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelOptions:
    """The device, models and databases to use on this machine."""

    device: str = _model_option("auto", "Where the networks run: auto, cpu or cuda.", DEVICES)
    model_dir: PathLike | None = _model_option(
        None, "Use the models that `foldcut-train export` wrote here.", "directory"
    )
    library: PathLike | None = _model_option(
        None, "Classify against the reference library that `foldcut-train library` wrote here.", "directory"
    )
    esm_dir: PathLike | None = _model_option(
        None, "ESM-2's config.json and model.safetensors, for offline use. Or set FOLDCUT_ESM_DIR.", "directory"
    )
    blast_db: PathLike | None = _model_option(None, "Search this BLAST database with psiblast, for distdom.", "prefix")
    hhblits_db: PathLike | None = _model_option(
        None, "Search this HH-suite database with hhblits, for distdom.", "prefix"
    )
    search_timeout: float = _model_option(Databases.timeout, "Seconds for one search.", "number", metavar="SECONDS")
    max_searches: int = _model_option(Databases.max_searches, "How many searches may run at once.", "count")
    search_cache_mib: float = _model_option(
        Databases.cache_mib, "Keep this many MiB of the most recently used search results.", "number", metavar="MIB"
    )

    def build_runtime(self, servers: tuple[str, ...] = (), tls: Tls | None = None) -> RuntimeConfig:
        """Return the RuntimeConfig for these options, with the addresses in `servers` and the `tls` files for them."""
        if self.search_timeout <= 0:
            raise SetupError(f"search_timeout must be over 0, got {self.search_timeout}")
        if self.max_searches < 1:
            raise SetupError(f"max_searches must be at least 1, got {self.max_searches}")
        blast, hhblits = to_absolute_path(self.blast_db), to_absolute_path(self.hhblits_db)
        databases = Databases(blast, hhblits, self.search_timeout, self.max_searches, self.search_cache_mib)
        model_dir, library = to_absolute_path(self.model_dir), to_absolute_path(self.library)
        esm_dir = to_absolute_path(self.esm_dir or os.environ.get("FOLDCUT_ESM_DIR"))
        return RuntimeConfig(self.device, model_dir, esm_dir, databases, library, servers, tls)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunOptions(ModelOptions, PredictionOptions):
    """Every option of `foldcut.predict` and of the command line."""

    jobs: int | None = _worker_option(
        None, "Worker processes: one for each core by default, and none for a small input.", "count", flag="--jobs -j"
    )
    scheduler: str | None = _worker_option(None, "Run on this Dask cluster.", "text", metavar="ADDRESS")
    server: str | Iterable[str] = _worker_option((), "Send the chains to these services.", "list", metavar="HOST:PORT")
    tls: bool = _worker_option(False, "Use TLS to the servers. Each of the next three implies it.", "flag")
    tls_ca: PathLike | None = _worker_option(None, "The authority that signed the servers' certificates.", "file")
    tls_cert: PathLike | None = _worker_option(None, "This client's certificate, for mutual TLS.", "file")
    tls_key: PathLike | None = _worker_option(None, "The certificate's private key.", "file")

    def build_job(self, **job_fields: Any) -> JobConfig:
        """Return the JobConfig that goes to the workers. `job_fields` are its fields that no option sets."""
        ca, cert, key = map(to_absolute_path, (self.tls_ca, self.tls_cert, self.tls_key))
        runtime = self.build_runtime(
            to_tuple(self.server), Tls(ca, cert, key) if self.tls or ca or cert or key else None
        )
        options = PredictionOptions(**{field.name: getattr(self, field.name) for field in fields(PredictionOptions)})
        return JobConfig(options, runtime, **job_fields)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClientOptions(PredictionOptions):
    """Every option of `Client.predict`."""

    timeout: float | None = declare_option(
        "Deadline", None, "Seconds for the whole call, after which it raises DeadlineError.", "number"
    )


def get_option_specs(options_class: Any, exclude: Collection[str] = ()) -> dict[str, OptionSpec]:
    """Return the public options of the dataclass `options_class` by name, less the names and groups in `exclude`."""
    specs = {field.name: field.metadata["spec"] for field in fields(options_class) if field.metadata}
    if "method" in specs:
        summaries = "; ".join(f"{method.name} is {method.summary}" for method in METHODS.values())
        specs["method"] = specs["method"]._replace(help=f"{summaries}.", kind=tuple(METHODS))
    if "write_domains" in exclude:
        exclude = (*exclude, "domain_format", "flank", "by_group", "with_ligands")
    return {name: spec for name, spec in specs.items() if name not in exclude and spec.group not in exclude}


SEGMENTATION_GROUPS = ("Method", "Domains")
"""The groups of options that do not apply to computing features."""
