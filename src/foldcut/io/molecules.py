"""Selects the C-alphas that are amino acids, and groups them into chains."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import gemmi
import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, compute_step_lengths

from .parsing import MoleculeEnds
from .residues import get_residue_code

_MAX_BONDED_DISTANCE = 4.5  # angstroms between the C-alphas of bonded residues
_RESIDUE_STEP_LENGTH = 3.8
_MAX_CONFORMER_DISTANCE = 3.0
_MAX_MISSING_LOOP_LENGTH = 100  # residues
_PLACEHOLDER_CHAIN_NAMES = ("", "X")  # VMD calls every chain X
_POLYMER_OR_UNKNOWN = (gemmi.EntityType.Polymer.value, gemmi.EntityType.Unknown.value)


class AlphaCarbons(NamedTuple):
    """The atoms named CA of one model, as arrays in file order."""

    coordinates: Floats
    numbers: Ints
    insertion_codes: Ints
    keys: Ints
    """The residue number times 256, plus the insertion code."""
    b_factors: Floats
    residue_codes: np.ndarray[tuple[int], np.dtype[np.bytes_]]
    is_ambiguous: Bools
    """A HETATM or an unknown residue, which is an amino acid only if it is bonded into a chain."""
    may_be_polymer: Bools
    has_altloc: Bools
    chain_names: list[tuple[str, int]]
    """Each run of atoms with one chain name, and its length."""

    @classmethod
    def from_structure(cls, structure: gemmi.Structure, *, trust_entities: bool) -> AlphaCarbons:
        """Return the C-alphas of `structure`. With `trust_entities`, its entity types identify non-polymers."""
        selected = gemmi.Selection("/*/*/*/CA").copy_structure_selection(structure)
        runs: list[tuple[str, int]] = []
        for chain in selected[0] if len(selected) else ():
            name, size = chain.name.strip(), chain.count_atom_sites()
            if size:
                runs.append((name, size + (runs.pop()[1] if runs and runs[-1][0] == name else 0)))
            chain.name = ""  # FlatStructure rejects names longer than 7 characters
        try:
            table = gemmi.FlatStructure(selected)
        except RuntimeError:
            for chain in selected[0]:
                for residue in chain:
                    residue.subchain, residue.entity_id, residue.name = "", "", residue.name[:7]
            table = gemmi.FlatStructure(selected)
        names = np.asarray(table.residue_names).view("S8")[:, 0].tolist() if runs else []
        residue_codes = np.array(list(map(get_residue_code, names)), "S1")
        is_unknown = residue_codes == b"?"
        is_ambiguous = is_unknown | (table.het_flags == ord("H"))
        may_be_polymer = np.ones(len(residue_codes), bool)
        if trust_entities and is_ambiguous.any():
            may_be_polymer = np.isin(table.entity_type, _POLYMER_OR_UNKNOWN)
        return cls(
            table.pos.astype(np.float32),
            np.array(table.resnums),
            np.array(table.icodes),
            table.resnums.astype(np.int64) * 256 + table.icodes,
            np.array(table.b_iso),
            np.where(is_unknown, b"X", residue_codes),
            is_ambiguous,
            may_be_polymer,
            table.altlocs != 0,
            runs,
        )


@dataclass
class Molecule:
    """One protein chain. `rows` are indices into the file's AlphaCarbons."""

    name: str
    rows: Ints
    segment: str = ""


def find_molecules(atoms: AlphaCarbons, ends: MoleculeEnds | None) -> list[Molecule]:
    """Return the protein chains among `atoms`.

    Pieces with the same name form one chain, unless their numbers repeat or `ends` marks a boundary between them.
    """
    molecules: list[Molecule] = []
    last_by_name: dict[str, Molecule] = {}
    start = 0
    for name, size in atoms.chain_names:
        rows = start + _mark_amino_acids(atoms, slice(start, start + size)).nonzero()[0]
        start += size
        for piece in _split_at_chain_breaks(atoms, rows):
            if name in last_by_name and not _is_new_molecule(atoms, ends, last_by_name[name], piece):
                last_by_name[name].rows = np.concatenate([last_by_name[name].rows, piece])
            else:
                segment = ends.segments[piece[0]].tobytes().decode("latin-1").strip() if ends else ""
                last_by_name[name] = Molecule(name, piece, segment)
                molecules.append(last_by_name[name])
    return _rename_by_segment(molecules)


def _mark_amino_acids(atoms: AlphaCarbons, span: slice) -> Bools:
    """Return a mask over `span` that excludes calcium, free amino acids and second conformers."""
    residue_codes, keys, coordinates = atoms.residue_codes[span], atoms.keys[span], atoms.coordinates[span]
    is_residue = residue_codes != b""
    keep_mask: Bools = is_residue & ~atoms.is_ambiguous[span]
    has_next_number = keys[1:] != keys[:-1]
    if not keep_mask.all():
        links = (
            (compute_step_lengths(coordinates) < _MAX_BONDED_DISTANCE)
            & has_next_number
            & is_residue[1:]
            & is_residue[:-1]
        )
        is_linked = np.isin(keys, np.concatenate([keys[1:][links], keys[:-1][links]]))
        is_between = np.zeros(len(keys), bool)  # its number lies between its neighbours', which are in the chain
        is_between[1:-1] = keep_mask[:-2] & keep_mask[2:] & (keys[:-2] < keys[1:-1]) & (keys[1:-1] < keys[2:])
        keep_mask |= is_residue & (is_linked | is_between) & atoms.may_be_polymer[span]
    if not has_next_number.all() or atoms.has_altloc[span].any():
        rows = keep_mask.nonzero()[0]
        # Some programs drop the letters of alternate locations and keep their atoms, which then share a number.
        is_near = compute_step_lengths(coordinates[rows]) < _MAX_CONFORMER_DISTANCE
        keep_mask[rows[1:]] &= (np.diff(keys[rows]) != 0) | ~(is_near | atoms.has_altloc[span][rows[1:]])
        keep_mask &= ~_mark_later_conformers(keys, keep_mask & atoms.has_altloc[span], coordinates)
    return keep_mask


def _mark_later_conformers(keys: Ints, is_alternate: Bools, coordinates: Floats) -> Bools:
    """Return a mask of second conformers, for files that list them after a whole region's first conformers."""
    is_later = np.zeros(len(keys), bool)
    first_index_by_key: dict[int, int] = {}
    for index in is_alternate.nonzero()[0].tolist():
        first = first_index_by_key.setdefault(int(keys[index]), index)
        is_later[index] = (
            first != index and np.linalg.norm(coordinates[index] - coordinates[first]) < 4 * _MAX_CONFORMER_DISTANCE
        )
    return is_later


def _split_at_chain_breaks(atoms: AlphaCarbons, rows: Ints) -> list[Ints]:
    """Split `rows` wherever consecutive residues are not bonded."""
    breaks = (compute_step_lengths(atoms.coordinates[rows]) > _MAX_BONDED_DISTANCE).nonzero()[0] + 1
    return [rows[start:end] for start, end in pairwise([0, *breaks.tolist(), len(rows)]) if end > start]


def _is_new_molecule(atoms: AlphaCarbons, ends: MoleculeEnds | None, previous: Molecule, piece: Ints) -> bool:
    last, first = previous.rows[-1], piece[0]
    keys, previous_keys = atoms.keys[piece], atoms.keys[previous.rows]
    if keys.min() <= previous_keys.max() and np.isin(keys, previous_keys).any():
        return True
    if ends is None:
        return False
    if ends.segments[first] != ends.segments[last] and chr(ends.segments[first] & 255).isalpha():
        return True
    has_ter, has_last_oxygen = ends.has_ter[last:first].any(), ends.has_last_oxygen[last]
    if previous.name not in _PLACEHOLDER_CHAIN_NAMES:
        return bool(has_ter and has_last_oxygen)
    # Some programs put a TER at each missing loop too. The numbering gap is then large enough to span it.
    step = int(atoms.numbers[first]) - int(atoms.numbers[last])
    gap = np.linalg.norm(atoms.coordinates[first] - atoms.coordinates[last])
    is_missing_loop = 1 < step <= _MAX_MISSING_LOOP_LENGTH and gap <= step * _RESIDUE_STEP_LENGTH
    return bool(has_last_oxygen or (has_ter and not is_missing_loop))


def _rename_by_segment(molecules: list[Molecule]) -> list[Molecule]:
    """Return `molecules`, named by segment id if they share a chain name, as in CHARMM's files."""
    segments = {molecule.segment for molecule in molecules}
    if len({molecule.name for molecule in molecules}) < len(molecules) == len(segments) and all(segments):
        for molecule in molecules:
            molecule.name = molecule.segment
    return molecules
