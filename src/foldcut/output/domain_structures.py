"""A domain's atoms: in the input's format, or as a search model for molecular replacement."""

import functools
import math
from itertools import combinations

import gemmi
import numpy as np

from foldcut.core.arrays import Ints
from foldcut.core.chopping import format_residue_name
from foldcut.core.domains import Domain
from foldcut.core.envelope import DomainFile
from foldcut.core.options import PredictionOptions
from foldcut.core.result import Result
from foldcut.fragments.grouping import get_fragment_offset, select_covering_fragments
from foldcut.fragments.merging import find_best_fragment
from foldcut.io.sources import FragmentsSource, StructureSource
from foldcut.io.structure import StructureFile

from .domain_sequences import FullSequence

_MIN_SEARCH_MODEL_PLDDT = 70  # the default of phenix.process_predicted_model
_MAX_B_FACTOR = 999.99  # the width of the PDB format's column
_SEARCH_MODEL_REMARK = "REMARK 999 B-FACTORS ARE ESTIMATED FROM PLDDT FOR MOLECULAR REPLACEMENT\n"
_REMARK_WIDTH = 62
_MAX_SS_DISTANCE = 2.5  # angstroms; a disulfide bond is 2.05 long, and two sulfurs on one zinc are 3.7 apart


def convert_plddt_to_b_factor(plddt: float) -> float:
    """Return the B-factor, in square angstroms, for a `plddt` from 0 to 100.

    The formula is that of phenix.process_predicted_model (`get_b_values_from_plddt` in cctbx).
    """
    rmsd = 1.5 * math.exp(4 * (0.7 - plddt / 100))
    return min(8 * math.pi**2 / 3 * rmsd**2, _MAX_B_FACTOR)


class DomainExtractor:
    """Extracts domains from the file or files of `source`, as `options` request."""

    def __init__(self, source: StructureSource | FragmentsSource, options: PredictionOptions) -> None:
        self._source, self._options = source, options
        self._open_file = functools.lru_cache(maxsize=2)(StructureFile)

    def read_full_sequence(self, result: Result) -> FullSequence | None:
        """Return the sequence that the file's header gives for the chain of `result`, if it gives one."""
        if isinstance(self._source, FragmentsSource):
            return None
        return self._open_file(self._source).read_full_sequence(result.chain_index)

    def read_disulfide_bonds(self, result: Result) -> list[list[int]] | None:
        """Return the pairs of bonded cysteines' positions in the chain of `result`, or None without their sulfurs."""
        chain = result.chain
        assert chain is not None
        cysteines = {chain.residue_name(index): index for index, code in enumerate(chain.sequence) if code == "C"}
        if isinstance(self._source, FragmentsSource) or len(cysteines) < 2:
            return None
        structure = self._open_file(self._source).extract_residues(result.chain_index, np.array([*cysteines.values()]))
        sulfurs = {
            cysteines[format_residue_name(residue.seqid.num or 0, residue.seqid.icode)]: atom.pos
            for residue in structure[0][0]
            if (atom := residue.find_atom("SG", "*"))
        }
        pairs = combinations(sulfurs, 2)
        bonds = [[first, second] for first, second in pairs if sulfurs[first].dist(sulfurs[second]) < _MAX_SS_DISTANCE]
        return bonds if sulfurs else None

    def extract_domain(self, result: Result, stem: str, domain: Domain, notes: list[str]) -> DomainFile | None:
        """Return the file named `stem` for a `domain` of `result`, or None if no residue is left for it.

        If residues are missing unexpectedly, a message is appended to `notes`.
        """
        chain, flank = result.chain, self._options.flank
        assert chain is not None
        start, end = domain.segments[0][0], domain.segments[-1][1]
        positions = np.r_[max(start - flank, 0) : start, domain.residues, end : min(end + flank, len(chain))]
        is_search_model = self._options.domain_format == "search-model"
        plddt = chain.plddt if is_search_model else None
        if plddt is not None:
            positions = positions[plddt[positions] >= _MIN_SEARCH_MODEL_PLDDT]
        if isinstance(self._source, FragmentsSource):
            fragment_index = find_best_fragment(domain, self._fragment_spans)
            offset, fragment_end = self._fragment_spans[fragment_index]
            is_covered = (positions >= offset) & (positions < fragment_end)
            if not is_covered.all():
                notes.append(f"the file of {stem} lacks {np.sum(~is_covered)} residues that are in other fragments")
            positions = positions[is_covered]
            file = self._open_file(select_covering_fragments(self._source)[fragment_index][1])
        else:
            offset, file = 0, self._open_file(self._source)
        if not len(positions):
            notes.append(f"{stem} has no search model, since no residue has a pLDDT of {_MIN_SEARCH_MODEL_PLDDT}")
            return None

        structure = file.extract_residues(
            result.chain_index, positions - offset, with_ligands=self._options.with_ligands
        )
        structure.name = stem.encode("ascii", "replace").decode()
        if isinstance(self._source, FragmentsSource):
            _renumber_residues(structure, positions + 1)
        if plddt is not None:
            _convert_b_factors(structure)
        origin = ascii(result.source.name)[1:-1]
        if file.is_mmcif and not is_search_model:  # Every molecular replacement program reads PDB.
            return DomainFile(stem, ".cif", f"{_format_mmcif(structure)}# source: {origin}\n".encode())
        remark = "" if plddt is None else _SEARCH_MODEL_REMARK
        return DomainFile(stem, ".pdb", (remark + _format_pdb(structure, origin, is_mmcif=file.is_mmcif)).encode())

    @functools.cached_property
    def _fragment_spans(self) -> list[tuple[int, int]]:
        assert isinstance(self._source, FragmentsSource)
        spans = []
        for number, fragment in select_covering_fragments(self._source):
            file = self._open_file(fragment)
            start = get_fragment_offset(number, file)
            spans.append((start, start + len(file.read_chain(0, with_plddt=False))))
        return spans


def _renumber_residues(structure: gemmi.Structure, numbers: Ints) -> None:
    for residue, number in zip(structure[0][0], numbers.tolist(), strict=False):  # Any ligands follow the protein.
        residue.seqid = gemmi.SeqId(number, " ")


def _convert_b_factors(structure: gemmi.Structure) -> None:
    atoms = [site.atom for site in structure[0].all()]
    scale = 100 if max(atom.b_iso for atom in atoms) <= 1 else 1  # ESMFold's pLDDT is from 0 to 1.
    for atom in atoms:
        atom.b_iso = convert_plddt_to_b_factor(atom.b_iso * scale)


def _format_pdb(structure: gemmi.Structure, origin: str, *, is_mmcif: bool) -> str:
    if is_mmcif:
        structure.shorten_chain_names()
        structure.shorten_ccd_codes()
    parts = (origin[start : start + _REMARK_WIDTH] for start in range(0, len(origin), _REMARK_WIDTH))
    options = gemmi.PdbWriteOptions(minimal=True, end_record=True, preserve_serial=not is_mmcif)
    return "".join(f"REMARK 999 SOURCE {part}\n" for part in parts) + structure.make_pdb_string(options)


def _format_mmcif(structure: gemmi.Structure) -> str:
    groups = gemmi.MmcifOutputGroups(
        False, block_name=True, entry=True, cell=True, symmetry=True, atoms=True, group_pdb=True, auth_all=True
    )
    return structure.make_mmcif_document(groups).as_string()
