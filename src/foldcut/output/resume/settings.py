"""The settings that a resumed run must share with the previous run."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path

from foldcut.core.config import RuntimeConfig
from foldcut.core.options import PathLike, PredictionOptions
from foldcut.core.records import DOMAIN_FIELDS
from foldcut.output.formats import TableFormat
from foldcut.version import VERSION

from .index import ResumeSettings

VERSION_KEY = "version of foldcut"


def build_resume_settings(
    options: PredictionOptions, runtime: RuntimeConfig, table_format: TableFormat, library_id: str | None
) -> ResumeSettings:
    """Return what affects a row in `options`, `runtime` and `table_format`, and the reference `library_id`.

    Indexes store the keys, so they must not change.
    """
    settings = {
        VERSION_KEY: VERSION,
        "--format": table_format.name,
        "set of columns": table_format.lists_domains and DOMAIN_FIELDS,
        "--chain": options.chains,
        "--plddt": options.plddt,
        "--boundaries": options.details,
        "--names": options.names,
        "--domains": options.domains,
        "--join-fragments": options.join_fragments,
        "--min-confidence": options.min_confidence,
        "--min-plddt": options.min_plddt,
        "--write-domains": str(options.write_domains),
        "--domain-format": options.domain_format != "same" and options.domain_format,
        "--flank": options.flank,
        "--by-group": options.by_group,
        "--with-ligands": options.with_ligands,
        "--profiles folder": _hash_directory(options.profiles),
        "--blast-db": _hash_database(runtime.databases.blast),
        "--hhblits-db": _hash_database(runtime.databases.hhblits),
        "reference library": library_id,
    }
    return dict(json.loads(json.dumps(settings)))  # Normalize to the types that reading the index gives.


def _hash_directory(directory: PathLike | None) -> int | None:
    return _hash_file_signatures(Path(directory).iterdir()) if directory else None


def _hash_database(path: Path | None) -> int | None:
    return (
        _hash_file_signatures(item for item in path.parent.glob("*") if item.name.startswith(path.name))
        if path
        else None
    )


def _hash_file_signatures(files: Iterable[Path]) -> int:
    """Return a checksum that changes if one of `files` is added, removed or rewritten."""
    signatures = ((path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.exists())
    return sum(zlib.crc32(ascii(item).encode()) for item in signatures)
