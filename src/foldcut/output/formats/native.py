"""foldcut's own tables. They hold no timing, so that every run gives the same bytes."""

import json
from collections.abc import Sequence

from foldcut.core.domains import DOMAIN_COLUMNS
from foldcut.core.envelope import Envelope
from foldcut.core.records import (
    CHAIN_FIELDS,
    DOMAIN_FIELDS,
    Record,
    build_chain_record,
    build_domain_records,
    build_full_record,
)
from foldcut.core.result import Result
from foldcut.core.text import escape_spreadsheet_cell
from foldcut.io.tsv import format_tsv_line

from . import Formatter

_TEXT_COLUMNS = frozenset(
    {
        *("domain_id", "id", "chain", "source", "accession", "error", "representative", "topology"),
        *("superfamily", "superfamily_name", "superfamily_aliases", "nearest", "nearest_superfamily", "nearest_name"),
    }
)
_DIGITS = {"confidence": 3} | {name: column["digits"] for name, column in DOMAIN_COLUMNS.items() if column["digits"]}


def format_record(record: Record, columns: Sequence[str]) -> str:
    """Return the TSV line of the `columns` of `record`, with numbers rounded and users' text escaped."""
    return format_tsv_line([_format_cell(name, record[name]) for name in columns])


def _format_cell(name: str, value: object) -> object:
    if value is None:
        return ""
    if name in _DIGITS:
        return f"{value:.{_DIGITS[name]}f}"
    return escape_spreadsheet_cell(str(value)) if name in _TEXT_COLUMNS else value


def _format_chain_row(result: Result) -> str:
    record = build_chain_record(result)
    for part, source in record.get("feature_sources", {}).items():
        record["method"] += f" {part}={escape_spreadsheet_cell(source)}"
    if "domains_asked" in record:
        record["method"] += f" domains={record['domains_asked']}"
    return format_record(record, CHAIN_FIELDS)


def _format_chain_rows(envelope: Envelope) -> str:
    return "".join(map(_format_chain_row, envelope.results))


def _format_domain_rows(envelope: Envelope) -> str:
    return "".join(
        format_record(record, DOMAIN_FIELDS) for result in envelope.results for record in build_domain_records(result)
    )


def _format_json_lines(envelope: Envelope) -> str:
    return "".join(json.dumps(build_full_record(result), separators=(",", ":")) + "\n" for result in envelope.results)


CHAINS = Formatter(format_tsv_line(CHAIN_FIELDS), _format_chain_rows)
DOMAINS = Formatter(format_tsv_line(DOMAIN_FIELDS), _format_domain_rows)
JSON_LINES = Formatter("", _format_json_lines)
