"""Other tools' tables. They have no column for a chain's name or for an error."""

import re
from collections.abc import Callable, Sequence

from foldcut.core.envelope import Envelope
from foldcut.core.result import Result
from foldcut.core.text import escape_spreadsheet_cell
from foldcut.io.tsv import format_tsv_line

from . import Formatter

_FORMAT_SUFFIX = re.compile(r"\.(pdb|ent|cif|mmcif|fcz)(\.gz)?$", re.IGNORECASE)


def _build_formatter(columns: Sequence[str], build_cells: Callable[[Result, str, float], list[object]]) -> Formatter:
    def format_lines(envelope: Envelope) -> str:
        has_several_chains = len(envelope.results) > 1
        lengths = {result: len(result.chain) for result in envelope.results if result.chain and not result.error}
        residue_count, lines = sum(lengths.values()), []
        for result, length in lengths.items():
            name = result.unique_id if has_several_chains else result.source.alias or result.id
            lines.append(format_tsv_line(build_cells(result, name, envelope.method_seconds * length / residue_count)))
        return "".join(lines)

    return Formatter(format_tsv_line(columns) if columns else "", format_lines)


def _build_common_cells(result: Result, name: str, chopping: str) -> list[object]:
    assert result.chain is not None
    name = re.sub(r"\s", "_", escape_spreadsheet_cell(name))  # TED's scripts split on any white space
    return [
        name,
        result.chain.sequence_md5,
        len(result.chain),
        result.n_domains,
        chopping or "NULL",
        f"{result.confidence:.3g}",
    ]


def _build_ted_cells(result: Result, name: str, seconds: float) -> list[object]:
    """The chopping is in positions, since TED's scripts index an array with them."""
    return _build_common_cells(result, name, result.positions)


def _build_chainsaw_cells(result: Result, name: str, seconds: float) -> list[object]:
    """The chopping is in author numbers, with an insertion code as in 52A."""
    return [*_build_common_cells(result, name, re.sub("[()]", "", result.chopping)), f"{seconds:.5f}"]


def _build_merizo_cells(result: Result, name: str, seconds: float) -> list[object]:
    """Merizo names a row by its file's name, format suffix included."""
    assert result.chain is not None and result.segmentation is not None
    suffix = _FORMAT_SUFFIX.search(result.source.name)
    assigned_count = sum(map(len, result.segmentation.domains))
    counts = len(result.chain), assigned_count, len(result.chain) - assigned_count, result.n_domains
    name = escape_spreadsheet_cell(name + (suffix[0] if suffix else ""))
    return [name, *counts, f"{result.confidence:.5f}", f"{seconds:.5f}", result.chopping]


CHAINSAW = _build_formatter(
    ("chain_id", "sequence_md5", "nres", "ndom", "chopping", "confidence", "time_sec"), _build_chainsaw_cells
)
MERIZO = _build_formatter(
    ("input", "nres", "nres_dom", "nres_ndr", "ndom", "pIoU", "runtime", "result"), _build_merizo_cells
)
TED = _build_formatter((), _build_ted_cells)
