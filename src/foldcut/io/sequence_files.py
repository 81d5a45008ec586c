"""Reads the records of sequence files: FASTA, A3M, and Biopython's formats."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from typing import IO

from foldcut.core.limits import MAX_FILE_BYTES, MAX_RESIDUES, MIB
from foldcut.core.source import Source
from foldcut.errors import InputError

from .a3m import get_query_sequence
from .format_detection import ACCESSION, detect_sequence_format
from .sequence_text import check_is_bare_sequence
from .sources import FailedSource, RecordSource
from .streams import DecompressedStream, iter_chunks, join_chunks

_LINE_CHUNK_SIZE = 2**16
_MAX_RECORD_LENGTH = 2 * MIB  # characters, gaps included; bounds the memory that a genome would take
_MAX_CCD_CODE_LENGTH = 5
# As UniProt, NCBI, UniRef and AlphaFold DB begin a header, or an accession on its own.
_ACCESSION_IN_ID = re.compile(rf"(?:(?:gi\|\d+\|)?(?:sp|tr)\||UniRef\d+_|(?:AFDB:)?AF-)?({ACCESSION})(?:$|[|./]|-F\d)")
# Boltz and Chai-1 list a complex's other molecules as records too.
_OTHER_MOLECULE = re.compile(r"(?:[^|]*\|)?(?:ccd|smiles|ligand|glycan|dna|rna)(?:\||$)", re.IGNORECASE)


def iter_sequence_sources(
    name: str, id: str, suffix: str, file: DecompressedStream, on_skip: Callable[[str], None]
) -> Iterator[Source]:
    """Yield a source for each record of `file`, whose path is `name`, with the stem `id` and the `suffix`.

    `on_skip` is called with the name of each ligand or nucleic acid record of Boltz or Chai-1. A file in no sequence
    format raises InputError.
    """
    if suffix == ".a3m" or re.match(rb"#\d+(?:,\d+)*\t", file.head):
        alignment = join_chunks(iter_chunks(file.stream, MAX_FILE_BYTES))
        yield RecordSource(name, id, get_query_sequence(alignment), alignment=alignment, accession=find_accession(id))
        return
    format = detect_sequence_format(file.head)
    text = io.TextIOWrapper(file.stream, encoding="utf-8-sig", errors="replace")
    has_records = False
    for number, (header, sequence_text) in enumerate(
        _iter_fasta_records(text) if format == "fasta" else _iter_biopython_records(text, format), 1
    ):
        record_id = id if header is None else (header.split() or [f"{id}_{number}"])[0]
        if "|" in record_id and _OTHER_MOLECULE.match(record_id) and not _is_protein_like(sequence_text):
            on_skip(f"{name}#{number} ({record_id})")
            continue
        has_records = True
        try:
            _check_record(header, sequence_text, file.head)
            yield RecordSource(f"{name}#{number}", record_id, sequence_text, accession=find_accession(record_id))
        except InputError as error:
            yield FailedSource(f"{name}#{number}", record_id, str(error))
    if not has_records:
        raise InputError("the file holds no protein sequence")


def find_accession(id: str) -> str:
    """Return the UniProt accession in the record or file `id`, or an empty string."""
    match = _ACCESSION_IN_ID.match(id)
    return match[1] if match else ""


def _is_protein_like(text: str) -> bool:
    """Return whether `text` cannot be a CCD code, SMILES, a glycan or a nucleic acid. A gene may be called `rna`."""
    sequence = "".join(text.split()).rstrip("*").upper()
    return len(sequence) > _MAX_CCD_CODE_LENGTH and sequence.isalpha() and not set(sequence).isdisjoint("DEKMQVWY")


def _check_record(header: str | None, sequence_text: str, head: bytes) -> None:
    if header is None and b"\n>" in head:
        raise InputError("there is text before the first `>` header")
    if len(sequence_text) > _MAX_RECORD_LENGTH:
        raise InputError(
            f"the record is longer than the limit of {MAX_RESIDUES:,} residues for a chain, and may be DNA"
        )
    if header is None:
        check_is_bare_sequence(sequence_text)


def _iter_fasta_records(text: IO[str]) -> Iterator[tuple[str | None, str]]:
    """Yield the header and the body of each record in `text`. The header is None for a bare sequence."""
    header: str | None = None
    lines: list[str] = []
    size = 0
    while line := text.readline(_LINE_CHUNK_SIZE):
        stripped = line.lstrip("\ufeff \t")
        if stripped.startswith((">", ";", "#")):
            while line and not line.endswith("\n"):  # the rest of a very long header
                line = text.readline(_LINE_CHUNK_SIZE)
            if stripped.startswith(">"):
                if header is not None or "".join(lines).strip():
                    yield header, "".join(lines)
                header, lines, size = stripped[1:].strip(), [], 0
        elif size <= _MAX_RECORD_LENGTH:
            lines.append(line)
            size += len(line)
    if header is not None or "".join(lines).strip():
        yield header, "".join(lines)


def _iter_biopython_records(text: IO[str], format: str) -> Iterator[tuple[str, str]]:
    from Bio import SeqIO

    try:
        records = SeqIO.parse(text, format)  # type: ignore[no-untyped-call]
        while True:
            with warnings.catch_warnings(action="ignore"):  # Biopython warns about unused header fields
                record = next(records, None)
            if record is None:
                return
            yield record.id, str(record.seq)
    except InputError:
        raise
    except Exception as error:  # Biopython's parsers raise errors of many kinds
        format_name = {"genbank": "GenBank or GenPept", "swiss": "UniProt text"}.get(
            format, format.partition("-")[0].upper()
        )
        raise InputError(f"the file is not valid {format_name}: {' '.join(str(error).split())[:160]}") from None
