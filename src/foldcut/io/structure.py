"""The protein chains of a structure file, and their atoms."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import gemmi
import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.chopping import format_residue_name
from foldcut.errors import InputError

from .ligands import iter_bound_ligands
from .molecules import AlphaCarbons, find_molecules
from .parsing import parse_structure
from .plddt import PREDICTOR_FILE_ID, is_plddt_column
from .residues import get_residue_code
from .sequence_files import find_accession
from .sources import StructureSource
from .uniprot_ranges import UniProtRange

_POSITION_TOLERANCE = 0.01  # angstroms
_ALTLOC_TOLERANCE = 3.0  # angstroms, for alternate locations that are different residues
_SAMPLED_RESIDUES = 30
_MIN_SEQUENCE_IDENTITY = 0.9
_BACKBONE = ("N", "CA", "C", "O")


class StructureFile:
    """The first model of a file. Alternate locations give their first conformer."""

    def __init__(self, source: StructureSource) -> None:
        self._source, self._parsed = source, parse_structure(source)
        self.is_mmcif = self._parsed.is_mmcif
        self._atoms = AlphaCarbons.from_structure(self._parsed.alpha_carbons, trust_entities=self.is_mmcif)
        ends = self._parsed.find_molecule_ends()
        is_aligned = ends is not None and len(ends.segments) == len(self._atoms.keys)
        self._molecules = find_molecules(self._atoms, ends if is_aligned else None)
        if not self._molecules:
            raise InputError("the file holds no protein chain")

    @property
    def chain_names(self) -> list[str]:
        """The chains' names in file order. They may repeat or be empty."""
        return [molecule.name for molecule in self._molecules]

    def has_plddt(self) -> bool:
        """Return whether the B-factor column holds pLDDT, judged from the header, the file's name and the values."""
        if self._parsed.declares_plddt is False:
            return False
        atoms, chain_rows = self._atoms, [molecule.rows for molecule in self._molecules]
        source = self._source
        return is_plddt_column(
            [(atoms.coordinates[rows], atoms.b_factors[rows]) for rows in chain_rows],
            declared=bool(
                self._parsed.declares_plddt or source.has_scores_file or PREDICTOR_FILE_ID.fullmatch(source.id)
            ),
            hinted=self._parsed.hints_at_plddt,
            is_complete=all(
                atoms.numbers[rows[0]] == 1 and atoms.numbers[rows[-1]] == len(rows) for rows in chain_rows
            ),
            is_per_residue=self._has_one_b_factor_per_residue,
        )

    def _has_one_b_factor_per_residue(self) -> bool:
        """Return whether the first residues have several atoms, all with their C-alpha's value."""
        residues = (residue for chain in self._full_structure[0] for residue in chain if residue.find_atom("CA", "*"))
        values = [[atom.b_iso for atom in residue] for residue in islice(residues, _SAMPLED_RESIDUES)]
        return max(map(len, values)) > 1 and all(min(residue) == max(residue) for residue in values)

    def read_chain(self, index: int, *, with_plddt: bool, with_pae: bool = False) -> Chain:
        """Return the chain at `index` in `chain_names`: `with_plddt`, its B-factors as pLDDT; `with_pae`, any PAE."""
        molecule, atoms = self._molecules[index], self._atoms
        rows = molecule.rows
        keys = np.sort(atoms.keys[rows])
        if (repeated := keys[1:][keys[1:] == keys[:-1]]).size:
            name = format_residue_name(repeated[0] >> 8, chr(repeated[0] & 255))
            raise InputError(
                f"residue {name} appears twice; give each chain its own name, or each residue its own number"
            )
        codes = atoms.insertion_codes[rows].tobytes().decode("latin-1")
        reference = self.get_uniprot_range(index)
        return Chain(
            self._source.id,
            atoms.residue_codes[rows].tobytes().decode(),
            molecule.name,
            atoms.coordinates[rows],
            atoms.numbers[rows],
            "" if codes.isspace() else codes,
            atoms.b_factors[rows] if with_plddt else None,
            accession=reference.accession
            if reference
            else find_accession(self._source.id) * (len(self._molecules) == 1),
            pae=self.read_pae(index) if with_pae else None,
        )

    def get_uniprot_range(self, index: int) -> UniProtRange | None:
        """Return the header's longest UniProt range for the chain at `index` (a fusion has several), or None."""
        ranges = self._uniprot_ranges.get(self._molecules[index].name, [])
        return max(ranges, key=lambda uniprot_range: uniprot_range.last - uniprot_range.first, default=None)

    def read_backbone(self, index: int) -> Floats | None:
        """Return N, CA, C and O (L x 4 x 3) of the chain at `index`, or None if it is mostly a C-alpha trace."""
        rows = self._molecules[index].rows
        atoms, atom_count = self._atoms.coordinates[rows][:, None].repeat(len(_BACKBONE), 1), 0
        for position, residue in self._iter_residues(index, np.arange(len(rows))):
            for column, name in enumerate(_BACKBONE):
                if atom := residue.find_atom(name, "*"):
                    atoms[position, column], atom_count = atom.pos.tolist(), atom_count + 1
        return np.asarray(atoms) if atom_count > 3 * len(rows) else None

    def read_pae(self, index: int) -> Floats | None:
        """Return the PAE (L x L, in angstroms) within the chain at `index`, or None if the source has no matrix.

        Raise InputError if the PAE file is unreadable or does not fit the structure.
        """
        if isinstance(self._token_matrix, InputError):
            raise self._token_matrix
        if self._token_matrix is None:
            return None
        values, token_by_position = self._token_matrix
        tokens = [
            token_by_position[tuple(point)] for point in self._atoms.coordinates[self._molecules[index].rows].tolist()
        ]
        return values[np.ix_(tokens, tokens)]

    @cached_property
    def _token_matrix(self) -> tuple[Floats, dict[tuple[float, ...], int]] | InputError | None:
        """The whole matrix and each C-alpha's token by its coordinates, or the error, which every chain gets."""
        if (file := self._source.pae_file) is None:
            return None
        from .pae import map_residues_to_tokens, read_pae_matrix

        try:
            if (matrix := read_pae_matrix(file)) is None:
                return None
            coordinates, tokens = map_residues_to_tokens(self._full_structure[0], matrix)
        except InputError as error:
            return InputError(f"the PAE file {file.name} cannot be used: {error}; replace or remove it")
        return matrix.values, dict(zip(map(tuple, coordinates.tolist()), tokens.tolist(), strict=True))

    def read_full_sequence(self, index: int) -> tuple[str, Ints] | None:
        """Return the header's sequence of the chain at `index`, with each observed residue's 0-based position in it.

        It includes the unobserved residues. Return None if the header has no sequence, or one that does not match.
        """
        molecule = self._molecules[index]
        residues = dict(reversed(list(self._iter_residues(index, np.arange(len(molecule.rows))))))
        structure = self._build_structure(index, [residues[position] for position in sorted(residues)])
        if self.is_mmcif:
            entity = self._full_structure.get_entity(residues[0].entity_id)
            names = list(entity.full_sequence) if entity else []
        else:
            names = self._parsed.parse_polymer_sequence(molecule.name)
        if not names:
            return None
        polymer = structure[0][0].whole()
        if any(residue.label_seq is None for residue in polymer):
            alignment = gemmi.align_sequence_to_polymer(
                names, polymer, gemmi.PolymerType.PeptideL, gemmi.AlignmentScoring("p")
            )
            is_observed = np.array(list(alignment.add_gaps("x" * len(molecule.rows), 2))) != "-"
            positions = is_observed.nonzero()[0]
        else:
            positions = np.array([residue.label_seq for residue in polymer]) - 1
        if (
            len(positions) != len(molecule.rows)
            or positions[-1] >= len(names)
            or not (np.diff(positions, prepend=-1) > 0).all()
        ):
            return None
        codes = [get_residue_code(name.partition(",")[0].encode()).strip(b"?") or b"X" for name in names]
        sequence, observed = np.array(codes, "S1"), self._atoms.residue_codes[molecule.rows]
        if np.mean(sequence[positions] == observed) < _MIN_SEQUENCE_IDENTITY:
            return None
        sequence[positions] = observed  # where a position has alternative residues, the one that was read
        return sequence.tobytes().decode(), positions

    def extract_residues(self, index: int, positions: Ints, *, with_ligands: bool = False) -> gemmi.Structure:
        """Return all atoms of the residues at `positions` in the chain at `index`, with their original numbers.

        `with_ligands` adds the ligands and metal ions that those residues bind, under their own chain names.
        """
        residues = [residue for _, residue in self._iter_residues(index, positions)]
        ligands: Iterable[tuple[str, gemmi.Residue]] = ()
        if with_ligands:
            rows = np.concatenate([molecule.rows for molecule in self._molecules])
            ligands = iter_bound_ligands(self._full_structure[0], residues, self._atoms.coordinates[rows])
        return self._build_structure(index, residues, ligands)

    def _build_structure(
        self, index: int, residues: list[gemmi.Residue], ligands: Iterable[tuple[str, gemmi.Residue]] = ()
    ) -> gemmi.Structure:
        name = self._molecules[index].name
        chain = gemmi.Chain(name if self.is_mmcif or len(name) <= 2 else "")  # a segment's name has its own columns
        chain.append_residues(residues)
        structure, model = gemmi.Structure(), gemmi.Model(1)
        model.add_chain(chain)
        for chain_name, ligand in ligands:
            if model[-1].name != chain_name:
                model.add_chain(gemmi.Chain(chain_name))
            model[-1].add_residue(ligand)
        structure.add_model(model)
        structure.cell, structure.spacegroup_hm = self._full_structure.cell, self._full_structure.spacegroup_hm
        structure.setup_entities()
        return structure

    def _iter_residues(self, index: int, positions: Ints) -> Iterator[tuple[int, gemmi.Residue]]:
        """Yield (position, residue) pairs, matched by number and coordinates, since a ligand may share a number."""
        rows = self._molecules[index].rows[positions]
        targets = zip(
            positions.tolist(), self._atoms.keys[rows].tolist(), self._atoms.coordinates[rows].tolist(), strict=True
        )
        for position, key, point in targets:
            for residue, candidate_point, is_alternate in self._residues_by_key.get(key, ()):
                if math.dist(point, candidate_point) < (_ALTLOC_TOLERANCE if is_alternate else _POSITION_TOLERANCE):
                    yield position, residue
                    if not is_alternate:
                        break

    @cached_property
    def _full_structure(self) -> gemmi.Structure:
        return self._parsed.parse_all_atoms()

    @cached_property
    def _residues_by_key(self) -> dict[int, list[tuple[gemmi.Residue, list[float], bool]]]:
        residues_by_key = defaultdict(list)
        for chain in self._full_structure[0]:
            for residue in chain:
                if atom := residue.find_atom("CA", "*"):
                    key = (residue.seqid.num or 0) * 256 + ord(residue.seqid.icode)
                    residues_by_key[key].append((residue, atom.pos.tolist(), atom.has_altloc()))
        return residues_by_key

    @cached_property
    def _uniprot_ranges(self) -> dict[str, list[UniProtRange]]:
        by_chain = defaultdict(list)
        for name, uniprot_range in self._parsed.parse_uniprot_ranges():
            by_chain[name].append(uniprot_range)
        return by_chain
