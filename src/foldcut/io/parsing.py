"""Parses structure files with gemmi, reads their headers, and detects truncation."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

import gemmi

from foldcut.core.arrays import Bools, Ints
from foldcut.core.limits import MAX_FILE_BYTES, MIB
from foldcut.errors import InputError

from .binary_cif import convert_binary_cif
from .foldcomp_files import MAX_ENTRY_BYTES, decompress_foldcomp
from .format_detection import BYTE_ORDER_MARK, FOLDCOMP_MAGIC, check_is_text, is_binary_cif_header
from .mmcif_text import filter_mmcif_text
from .pdb_text import PdbLines, keep_first_models
from .sources import BytesSource, StructureSource
from .streams import HEADER_BYTES, check_size, iter_decompressed_chunks, join_chunks
from .uniprot_ranges import UniProtRange, iter_mmcif_ranges, iter_pdb_ranges

_PREDICTOR_FIRST_LINES = (b"MODEL     1", b"PARENT ")  # as AlphaFold's and OpenFold's own writers begin
_SEARCH_MODEL_REMARK = b"REMARK 999 B-FACTORS ARE ESTIMATED FROM PLDDT"
_TAIL_BYTES = 400
_CIF_START = re.compile(rb"(?:\s|#[^\n]*\n)*+data_", re.IGNORECASE)
_COLOUR_CODE = re.compile(rb"\x1b\[[0-9;]*[mK]")
_PREDICTOR = re.compile(r"alphafold|esmfold|colabfold|openfold|omegafold|\bboltz\b|\bchai-?1", re.IGNORECASE)
_EXPERIMENT = re.compile("DIFFRACTION|NMR|MICROSCOPY|CRYSTALLOGRAPHY", re.IGNORECASE)
# Homology modelling programs, whose B column is another score. A user's title may mention them later in the line.
_OTHER_SCORE = re.compile(r"(?:THEORETICAL MODEL\W+)?(?:SWISS-MODEL|MODELLER|I-TASSER|PHYRE)", re.IGNORECASE)
_HEADER_CATEGORIES = (
    *(b"struct.", b"exptl.", b"ma_qa_metric."),
    *(b"struct_asym.", b"struct_ref.", b"struct_ref_seq.", b"ma_target_ref_db_details."),
)
_REQUIRED_COLUMNS = ("Cartn_x", "Cartn_y", "Cartn_z")
_DEFAULT_COLUMNS = {"id": "0", "type_symbol": "X", "label_alt_id": ".", "label_asym_id": ".", "occupancy": "1"}
_MAX_UNCHECKED_BYTES = MIB // 4  # gzip expands this to at most 256 MiB


class MoleculeEnds(NamedTuple):
    """The PDB records, other than chain names, that mark the end of a molecule. One value for each C-alpha."""

    has_ter: Bools
    has_last_oxygen: Bools
    segments: Ints


class ParsedStructure(ABC):
    """The first model of a structure file."""

    is_mmcif: bool
    alpha_carbons: gemmi.Structure
    """May contain other atoms too."""
    declares_plddt: bool | None = None
    """Whether the header says that the B column is pLDDT (True) or something else (False), or None."""
    hints_at_plddt = False

    @abstractmethod
    def parse_all_atoms(self) -> gemmi.Structure:
        """Parse the model again, and return it with all its atoms."""

    @abstractmethod
    def parse_uniprot_ranges(self) -> Iterator[tuple[str, UniProtRange]]:
        """Yield (chain name, range) pairs from the header."""

    def find_molecule_ends(self) -> MoleculeEnds | None:
        """Return the end-of-molecule markers, or None for mmCIF, which names every chain."""
        return None

    def parse_polymer_sequence(self, chain_name: str) -> list[str]:
        """Return the residue names that SEQRES lists for `chain_name`. For mmCIF, gemmi's entities have them."""
        return []

    def _interpret_header(self) -> bool | None:
        info = dict(self.alpha_carbons.info)
        method, title = info.get("_exptl.method", ""), info.get("_struct.title", "")
        if _EXPERIMENT.search(method) or _OTHER_SCORE.match(method) or _OTHER_SCORE.match(title):
            return False
        return bool(_PREDICTOR.search(title)) or None


def convert_to_text(content: bytes, limit: int = MAX_FILE_BYTES) -> bytes:
    """Return the decompressed file `content` as text of up to `limit` bytes: PDB for Foldcomp, mmCIF for BinaryCIF."""
    if content.startswith(FOLDCOMP_MAGIC):
        return decompress_foldcomp(content)
    return convert_binary_cif(content, limit) if is_binary_cif_header(content) else content


def parse_structure(source: StructureSource) -> ParsedStructure:
    """Return the first model of `source`, whose format is detected from its content."""
    if isinstance(source, BytesSource) and source.size > _MAX_UNCHECKED_BYTES:
        check_size(source.content, source.limit)
    with source.open() as raw:
        chunks_after_first = iter_decompressed_chunks(raw, source.limit)
        first = next(chunks_after_first, b"").removeprefix(BYTE_ORDER_MARK)
        chunks: Iterator[bytes] = chain([first], chunks_after_first)
        if first.startswith(FOLDCOMP_MAGIC):
            return _ParsedPdb(decompress_foldcomp(join_chunks(islice(chunks, MAX_ENTRY_BYTES // MIB))))
        if is_binary_cif_header(first):
            return _ParsedMmcif(convert_binary_cif(join_chunks(chunks), source.limit))
        head = first[:HEADER_BYTES]
        check_is_text(head)
        if b"\n" not in head:
            head, chunks = head.replace(b"\r", b"\n"), (chunk.replace(b"\r", b"\n") for chunk in chunks)
        return _ParsedMmcif(join_chunks(chunks)) if _CIF_START.match(head) else _ParsedPdb(keep_first_models(chunks))


class _ParsedPdb(ParsedStructure):
    is_mmcif = False

    def __init__(self, text: bytes) -> None:
        text = _clean_atom_records(text)
        if _ends_in_atom_records(text):  # a file with SEQRES ends each chain with TER
            seqres_chains = set(re.findall(rb"\nSEQRES.{5}(.)", text))
            if len(seqres_chains) > text.count(b"\nTER") or len(text.rstrip().rpartition(b"\n")[2]) < 54:
                raise InputError("the file is truncated: it ends in the middle of its atoms")
        self._text, self._lines = text, PdbLines(text)
        if not self._lines.has_atoms:
            raise InputError("the file holds no atoms, so it is not a complete PDB or mmCIF file")
        self.hints_at_plddt = text.startswith(_PREDICTOR_FIRST_LINES)
        self.alpha_carbons = self._parse(all_atoms=False)
        is_search_model = text.find(_SEARCH_MODEL_REMARK, 0, HEADER_BYTES) >= 0
        self.declares_plddt = False if is_search_model else self._interpret_header()

    def parse_all_atoms(self) -> gemmi.Structure:
        return self._parse(all_atoms=True)

    def parse_uniprot_ranges(self) -> Iterator[tuple[str, UniProtRange]]:
        return iter_pdb_ranges(self._lines.header.decode("latin-1"))

    def parse_polymer_sequence(self, chain_name: str) -> list[str]:
        records = re.findall(r"^SEQRES.{5}(.).{7}(.{0,51})", self._text.decode("latin-1"), re.MULTILINE)
        return [name for record_chain, names in records if record_chain.strip() == chain_name for name in names.split()]

    def find_molecule_ends(self) -> MoleculeEnds:
        return MoleculeEnds(*self._lines.find_molecule_terminators(), self._lines.segments)

    def _parse(self, *, all_atoms: bool) -> gemmi.Structure:
        with _translate_parser_errors("PDB"):
            return gemmi.read_pdb_string(self._lines.to_gemmi_text(all_atoms=all_atoms), split_chain_on_ter=True)


class _ParsedMmcif(ParsedStructure):
    is_mmcif = True

    def __init__(self, text: bytes) -> None:
        text = _clean_atom_records(text)
        self._text = text
        # Archives and predictors close each table with a `#` line.
        may_be_truncated = _ends_in_atom_records(text) and b"\n_entity_poly_seq." in text
        if may_be_truncated and re.search(rb"\n# *\r?\nloop_\s+_atom_site\.", text):
            raise InputError("the file is truncated: it ends in the middle of its atoms")
        self._block, self.alpha_carbons = _read_mmcif(filter_mmcif_text(text, _HEADER_CATEGORIES))
        self.declares_plddt = self._interpret_header()
        # SWISS-MODEL declares its QMEANDisCo score with the type pLDDT.
        if any("qmean" in name.lower() for name in self._block.find_values("_ma_qa_metric.name")):
            self.declares_plddt = False
        metric_types = self._block.find_values("_ma_qa_metric.type")
        if self.declares_plddt is False or not any("plddt" in kind.lower() for kind in metric_types):
            return
        self.declares_plddt = True
        if len(set(self.alpha_carbons[0].calculate_b_iso_range())) == 1:
            self._block, self.alpha_carbons = _read_mmcif(text)
            _copy_local_plddt(self._block, self.alpha_carbons[0])

    def parse_all_atoms(self) -> gemmi.Structure:
        return _read_mmcif(self._text)[1]

    def parse_uniprot_ranges(self) -> Iterator[tuple[str, UniProtRange]]:
        return iter_mmcif_ranges(self._block, self.alpha_carbons[0])


def _read_mmcif(text: bytes) -> tuple[gemmi.cif.Block, gemmi.Structure]:
    with _translate_parser_errors("mmCIF"):
        document = gemmi.cif.read_string(text)
        block = next((block for block in document if block.find_mmcif_category("_atom_site.")), None)
        if block is None:
            raise InputError("the file holds no atoms, so it is not a complete PDB or mmCIF file")
        _add_missing_columns(block)
        # gemmi raises on this category if `_struct_ref` lacks the optional `db_code`, so it is removed meanwhile.
        references = block.get_mmcif_category("_struct_ref_seq.", raw=True)
        block.find_mmcif_category("_struct_ref_seq.").erase()
        structure = gemmi.make_structure_from_block(block)
        if references:
            block.set_mmcif_category("_struct_ref_seq.", references, raw=True)
    if len(structure) == 0:
        raise InputError("the _atom_site table lacks a column that names the atoms, the residues or their numbers")
    del structure[1:]
    return block, structure


def _add_missing_columns(block: gemmi.cif.Block) -> None:
    """Add default values for the optional columns of `block` without which gemmi reads no atoms."""
    table = block.find_mmcif_category("_atom_site.")
    present_columns = {tag.partition(".")[2].lower() for tag in table.tags}
    for column in _REQUIRED_COLUMNS:
        if column.lower() not in present_columns:
            raise InputError(f"the _atom_site table lacks the column {column}")
    for column, value in _DEFAULT_COLUMNS.items():
        if column not in present_columns:
            table.ensure_loop()
            table.loop.add_columns([f"_atom_site.{column}"], value)


def _copy_local_plddt(block: gemmi.cif.Block, model: gemmi.Model) -> None:
    """Copy ModelCIF's per-residue pLDDT from `block` to `model`, for predictors that write constant B-factors."""
    ids = {row[0] for row in block.find("_ma_qa_metric.", ["id", "type"]) if "plddt" in row[1].lower()}
    table = block.find("_ma_qa_metric_local.", ["metric_id", "label_asym_id", "label_seq_id", "metric_value"])
    plddt_by_residue = {(row.str(1), row[2]): gemmi.cif.as_number(row[3]) for row in table if row[0] in ids}
    for site in model.all() if plddt_by_residue else ():
        site.atom.b_iso = plddt_by_residue.get((site.residue.subchain, str(site.residue.label_seq)), site.atom.b_iso)


def _clean_atom_records(text: bytes) -> bytes:
    """Return `text` without the colour codes that `grep --color=always` adds, which would shift its columns.

    Raise InputError for a no-break space in an atom record, which would silently lose the residue.
    """
    if not text.isascii() and (match := re.search(rb"^(?:ATOM|HETATM)[^\n]*\xc2\xa0", text, re.MULTILINE)):
        line = match[0].decode(errors="replace").strip()
        raise InputError(f"an atom record has a no-break space, as text copied from a web page may: {line[:80]}")
    return _COLOUR_CODE.sub(b"", text) if b"\x1b" in text else text


def _ends_in_atom_records(text: bytes) -> bool:
    """Return whether the last line of `text` is an atom record. A file truncated there would still parse."""
    tail = text[-_TAIL_BYTES:]
    if b"\0" in tail:
        raise InputError("the file ends in binary data, so it is truncated or corrupt")
    last = tail.rstrip().rpartition(b"\n")[2]
    return last.startswith((b"ATOM", b"HETATM", b"ANISOU")) or last in (b"A", b"AT", b"ATO")


@contextmanager
def _translate_parser_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        cause = " ".join(str(error).removeprefix("string:").split())[:200]
        raise InputError(f"the file is not valid {name}, and may be truncated: {cause}") from None
