"""Finds the ligands and metal ions that a set of residues binds."""

from collections.abc import Iterator, Sequence

import gemmi
import numpy as np

from foldcut.core.arrays import Floats, find_pairs_within

_CONTACT_DISTANCE = 4.0  # angstroms between heavy atoms
_MIN_BINDING_RESIDUES = 2  # one contact is typical of a neighbour's ligand
# Common buffers, precipitants and cryoprotectants, and solvent as simulation programs name it.
_ADDITIVES = frozenset(
    "1PE 2PE ACT ACY BME BR CL DMS EDO EOH EPE FMT GOL IMD IOD IPA MES MPD MRD NO3 P6G PEG PG4 PGE SCN SO4 TRS "  # noqa: SIM905
    "SOL TIP TIP3 WAT".split()
)


def iter_bound_ligands(
    model: gemmi.Model, residues: Sequence[gemmi.Residue], alpha_carbons: Floats
) -> Iterator[tuple[str, gemmi.Residue]]:
    """Yield (chain name, ligand) for each ligand in `model` that two or more of `residues` contact.

    `alpha_carbons` (N x 3) are those of all protein chains. They distinguish modified residues from ligands.
    """
    atoms = [_get_heavy_atoms(residue) for residue in residues]
    coordinates, residue_indices = np.concatenate(atoms), np.repeat(np.arange(len(atoms)), list(map(len, atoms)))
    for chain in model:
        for ligand in chain:
            if _is_ligand(ligand, alpha_carbons) and len(ligand_atoms := _get_heavy_atoms(ligand)):
                is_contact = find_pairs_within(ligand_atoms, coordinates, _CONTACT_DISTANCE).any(0)
                if len(set(residue_indices[is_contact].tolist())) >= _MIN_BINDING_RESIDUES:
                    yield chain.name, ligand


def _is_ligand(residue: gemmi.Residue, alpha_carbons: Floats) -> bool:
    info = gemmi.find_tabulated_residue(residue.name)
    is_polymer = info.is_nucleic_acid() or (info.is_amino_acid() and residue.het_flag != "H")
    if is_polymer or residue.is_water() or residue.name in _ADDITIVES:
        return False
    atom = residue.find_atom("CA", "*")
    return not (atom and (np.abs(alpha_carbons - atom.pos.tolist()).max(1) < 0.01).any())


def _get_heavy_atoms(residue: gemmi.Residue) -> Floats:
    return np.array([atom.pos.tolist() for atom in residue if not atom.is_hydrogen()]).reshape(-1, 3)
