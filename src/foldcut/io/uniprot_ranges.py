"""Reads each chain's UniProt accession and range from a PDB or mmCIF header."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import gemmi

from .format_detection import ACCESSION

_DATABASE_REFERENCE = re.compile(  # DBREF2 is for accessions too long for DBREF
    rf"^DBREF[ 2] .{{4}} (?P<chain>.)(?:.* UNP)? +(?P<accession>{ACCESSION})(?: +\S+)? +"
    r"(?P<first>\d+)\D *(?P<last>\d+)\D *$",
    re.MULTILINE,
)
_UNIPROT_NAMES = ("UNP", "UNIPROT", "UNIPROTKB")
_ASSEMBLY_COPY_SUFFIX = re.compile(r"-\d+$")


class UniProtRange(NamedTuple):
    """The range of a UniProt entry that a chain covers, 1-based and inclusive. It is 0 to 0 if the file omits it."""

    accession: str
    first: int
    last: int


def iter_pdb_ranges(header: str) -> Iterator[tuple[str, UniProtRange]]:
    """Yield (chain name, range) for each DBREF record in `header` that names a UniProt entry."""
    for match in _DATABASE_REFERENCE.finditer(header):
        yield match["chain"].strip(), UniProtRange(match["accession"], int(match["first"]), int(match["last"]))


def iter_mmcif_ranges(block: gemmi.cif.Block, model: gemmi.Model) -> Iterator[tuple[str, UniProtRange]]:
    """Yield (chain name, range) for the chains of `model`, from the rows of `block` for a chain or else its entity."""
    by_chain, by_entity = defaultdict(list), defaultdict(list)
    references = {row["id"]: row for row in _iter_rows(block, "_struct_ref.") if _is_uniprot(row)}
    for row in _iter_rows(block, "_struct_ref_seq."):
        if reference := references.get(row["ref_id"]):
            accession = row["pdbx_db_accession"] or reference["pdbx_db_accession"]
            uniprot_range = _build_range(accession, row["db_align_beg"], row["db_align_end"])
            by_entity[reference["entity_id"]].append(uniprot_range)
            for name in row["pdbx_strand_id"].split(","):
                by_chain[name.strip()].append(uniprot_range)
    for row in filter(_is_uniprot, _iter_rows(block, "_ma_target_ref_db_details.")):
        uniprot_range = _build_range(row["db_accession"], row["seq_db_align_begin"], row["seq_db_align_end"])
        by_entity[row["target_entity_id"]].append(uniprot_range)
    for reference in references.values():
        by_entity[reference["entity_id"]].append(UniProtRange(reference["pdbx_db_accession"], 0, 0))

    entity_by_subchain = {row["id"]: row["entity_id"] for row in _iter_rows(block, "_struct_asym.")}
    for chain in model if by_entity else ():
        entity_id = chain[0].entity_id or entity_by_subchain.get(chain[0].subchain)
        if not entity_id and len(model) == len(by_entity) == 1:
            entity_id = next(iter(by_entity))
        # An assembly names the copies of chain A as and so on.
        ranges = by_chain.get(chain.name) or by_chain.get(_ASSEMBLY_COPY_SUFFIX.sub("", chain.name))
        for uniprot_range in ranges or ([] if entity_id is None else by_entity.get(entity_id, [])):
            if uniprot_range.accession:
                yield chain.name, uniprot_range


def _iter_rows(block: gemmi.cif.Block, category: str) -> Iterator[defaultdict[str, str]]:
    """Yield the rows of `category`, in which a null or a missing column is an empty string."""
    table = block.find_mmcif_category(category)
    columns = [tag.removeprefix(category) for tag in table.tags] if table else []
    for row in table:
        yield defaultdict(str, {column: row.str(index) for index, column in enumerate(columns)})


def _is_uniprot(row: dict[str, str]) -> bool:
    return row["db_name"].upper() in _UNIPROT_NAMES


def _build_range(accession: str, first: str, last: str) -> UniProtRange:
    return UniProtRange(accession, *(int(number) if number.isdecimal() else 0 for number in (first, last)))
