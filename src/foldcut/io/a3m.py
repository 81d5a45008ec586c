"""Reads A3M alignments, including ColabFold's alignments of complexes."""

import re
from collections.abc import Iterator
from itertools import accumulate, pairwise

from foldcut.errors import InputError

from .format_detection import BYTE_ORDER_MARK

_ANNOTATION_PREFIXES = (b"ss_", b"sa_", b"aa_", b"Consensus")  # HH-suite's rows that are not sequences
_COLABFOLD_LENGTHS = re.compile(rb"#(\d+(?:,\d+)+)\s")
_MATCH_COLUMN = re.compile(rb"[^a-z][a-z]*")  # a match column, with the insertion that follows it


def iter_aligned_rows(a3m: bytes) -> Iterator[bytes]:
    """Yield each aligned sequence of `a3m`, skipping ColabFold's `#` line and NUL separators."""
    parts: list[bytes] | None = None
    for raw_line in a3m.removeprefix(BYTE_ORDER_MARK).splitlines():
        line = raw_line.strip(b" \t\0")
        if line.startswith(b">"):
            if parts is not None:
                yield b"".join(parts)
            parts = None if line[1:].startswith(_ANNOTATION_PREFIXES) else []
        elif parts is not None and not line.startswith(b"#"):
            parts.append(line.translate(None, b" .*"))
    if parts is not None:
        yield b"".join(parts)


def get_query_sequence(a3m: bytes) -> str:
    """Return the first sequence of `a3m`, with a colon between the chains of a complex."""
    query = next(iter_aligned_rows(a3m), b"").decode("latin-1")
    if not query:
        raise InputError("the A3M alignment holds no sequence")
    spans = _parse_chain_spans(a3m)
    if spans and spans[-1][1] != len(query):
        raise InputError(f"the A3M's `#` line lists {spans[-1][1]} residues, but the query has {len(query)}")
    return ":".join(query[start:end] for start, end in spans) or query


def extract_chain_alignment(a3m: bytes, chain_index: int) -> bytes:
    """Return the columns of chain `chain_index` in `a3m` as an A3M, without the rows that are all gaps."""
    if not (spans := _parse_chain_spans(a3m)):
        return a3m
    rows = (b"".join(_MATCH_COLUMN.findall(row)[slice(*spans[chain_index])]) for row in iter_aligned_rows(a3m))
    return b"".join(b">\n" + row + b"\n" for row in rows if row.strip(b"-"))


def _parse_chain_spans(a3m: bytes) -> list[tuple[int, int]]:
    """Return each chain's column range from ColabFold's first line, such as `#120,70`; empty for a monomer."""
    match = _COLABFOLD_LENGTHS.match(a3m[:4096].removeprefix(BYTE_ORDER_MARK).lstrip())
    return list(pairwise(accumulate(map(int, match[1].split(b",")), initial=0))) if match else []
