"""Prepares PDB text for gemmi: only the lines that are needed, in the form that the standard gives them.

Simulation programs write residue names of four letters, no chain names, and no TER between molecules. And seven atoms
in eight are not C-alphas, so leaving them out saves most of gemmi's time.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from foldcut.core.arrays import Bools, Ints
from foldcut.errors import InputError

from .residues import normalise_residue_name

_WIDTH = 80
_ATOM_NAME, _RESIDUE_NAME, _CHAIN = slice(12, 16), slice(17, 21), 21
_NUMBER, _SEGMENT = slice(22, 26), slice(72, 76)
_COORDINATES, _DECIMAL_POINTS = (slice(30, 38), slice(38, 46), slice(46, 54)), [34, 42, 50]
_ELEMENT, _CHARGE_SIGN = slice(76, 78), 79
_NEWLINE, _SPACE = ord("\n"), ord(" ")

_COLUMN_MASKS = np.tri(_WIDTH + 1, _WIDTH, -1, np.uint8)
"""Row n has ones in its first n columns."""

_END_RECORD = re.compile(rb"END(MDL)?[ \t\r]*\n")


def _pack_fields(*names: bytes) -> Ints:
    """Return each 4-byte field of `names` as one integer, for vectorised comparison."""
    return np.frombuffer(b"".join(names), np.uint32)


_ATOMS, _TER, _MODEL = _pack_fields(b"ATOM", b"HETA"), _pack_fields(b"TER ", b"TER\n", b"TER\r"), _pack_fields(b"MODE")
_HEADERS = _pack_fields(b"TITL", b"EXPD", b"DBRE", b"CRYS")
_ALPHA_CARBONS = _pack_fields(b" CA ", b"CA  ", b"  CA")
_LAST_OXYGENS = _pack_fields(b" OXT", b"OXT ", b" OC2", b" OT2", b" O2 ")


def keep_first_models(chunks: Iterable[bytes]) -> bytes:
    """Return the PDB text in `chunks` without its later models or frames, which are never all in memory.

    Concatenated files each keep their first model.
    """
    blocks: list[bytes] = []
    first_signature = b""
    is_later_model = False
    for block, is_model in _iter_blocks(chunks):
        signature = b"" if is_later_model else _get_atom_signature(block)
        if signature and signature != first_signature:
            blocks.append(block)
            first_signature = first_signature or signature
        is_later_model = is_model
    return b"\nTER\n".join(blocks)


def _iter_blocks(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield the text up to each END or ENDMDL record, and whether the record was ENDMDL."""
    pending: list[bytes] = []
    partial_line = b""
    for chunk in chain(chunks, [b"\n"]):
        text, start = partial_line + chunk, 0
        for record in _iter_end_records(text):
            yield b"".join([*pending, text[start : record.end()]]), bool(record[1])
            pending, start = [], record.end()
        complete_length = max(text.rfind(b"\n") + 1, start)
        pending.append(text[start:complete_length])
        partial_line = text[complete_length:]
    yield b"".join(pending), False


def _iter_end_records(text: bytes) -> Iterator[re.Match[bytes]]:
    offset = 0
    while offset >= 0:
        if record := _END_RECORD.match(text, offset):
            yield record
        offset = text.find(b"\nEND", offset) + 1 or -1


def _get_atom_signature(block: bytes) -> bytes:
    """Return the names and numbers of the first and last atoms of `block`, which trajectory frames share."""
    for record in (b"ATOM  ", b"HETATM"):
        first, last = block.find(b"\n" + record) + 1, block.rfind(b"\n" + record) + 1
        if first or block.startswith(record):
            first = 0 if block.startswith(record) else first
            return block[first : first + 27] + block[last : last + 27]
    return b""


class PdbLines:
    """A vectorised index of the lines of one model."""

    def __init__(self, text: bytes) -> None:
        characters = np.frombuffer(b"".join([b"\n", text, b"\n" * (_WIDTH + 1)]), np.uint8)
        self._windows = np.ndarray((len(text) + 2, _WIDTH), np.uint8, characters, strides=(1, 1))
        newlines = np.flatnonzero(characters[: len(text) + 2] == _NEWLINE)
        self._starts, self._lengths = newlines[:-1] + 1, newlines[1:] - newlines[:-1] - 1

        packed_fields = np.ndarray(len(characters) - 3, np.uint32, characters, strides=(1,))  # one per offset
        records, names = packed_fields[self._starts], packed_fields[self._starts + _ATOM_NAME.start]
        is_atom = _is_one_of(records, _ATOMS)
        models = np.flatnonzero(records == _MODEL)
        if len(models) > 1 and is_atom[models[0] : models[1]].any() and b"\nENDMDL" not in text:
            is_atom[models[1] :] = False  # models with no ENDMDL between them
        self.has_atoms = bool(is_atom.any())
        self._is_atom = is_atom
        self.header = self._get_padded_rows(_is_one_of(records, _HEADERS).nonzero()[0]).tobytes()
        self._alpha_carbons = (is_atom & _is_one_of(names, _ALPHA_CARBONS)).nonzero()[0]
        self._ters = _is_one_of(records, _TER).nonzero()[0]
        self._last_oxygens = (is_atom & _is_one_of(names, _LAST_OXYGENS)).nonzero()[0]
        self._alpha_carbon_rows = self._get_padded_rows(self._alpha_carbons)
        self.segments: Ints = self._alpha_carbon_rows[:, _SEGMENT].view(np.uint32)[:, 0]
        """Each C-alpha's segment id, as four bytes in one number."""

    def find_molecule_terminators(self) -> tuple[Bools, Bools]:
        """Return two masks over the C-alphas: followed by TER, and by a terminal oxygen, before the next one."""
        masks = np.zeros((2, len(self._alpha_carbons) + 1), bool)
        for mask, lines in zip(masks, (self._ters, self._last_oxygens), strict=True):
            mask[np.searchsorted(self._alpha_carbons, lines) - 1] = True
        return masks[0, :-1], masks[1, :-1]

    def to_gemmi_text(self, *, all_atoms: bool) -> bytes:
        """Return the header and the C-alphas (or `all_atoms`) as standard PDB text, in file order."""
        atoms = self._get_padded_rows(self._is_atom.nonzero()[0]) if all_atoms else self._alpha_carbon_rows
        _check_coordinates(atoms)
        _normalise_residue_names(atoms)
        if not (all_atoms and _has_elements(atoms)):
            atoms[:, _ELEMENT.start : _WIDTH] = _SPACE
        # gemmi would put an atom into an earlier residue of the same number, so a TER precedes each decrease.
        numbers, segments = (atoms[:, columns].view(">u4")[:, 0] for columns in (_NUMBER, _SEGMENT))
        needs_ter = (numbers[1:] < numbers[:-1]) | (segments[1:] != segments[:-1])
        pieces = np.split(atoms, needs_ter.nonzero()[0] + 1) if needs_ter.any() else [atoms]
        return self.header + b"TER\n".join(piece.tobytes() for piece in pieces)

    def _get_padded_rows(self, lines: Ints) -> Ints:
        """Return `lines` as an N x 81 byte array, padded with spaces and newline-terminated."""
        rows = np.full((len(lines), _WIDTH + 1), _NEWLINE, np.uint8)
        column_mask = _COLUMN_MASKS[np.minimum(self._lengths[lines], _WIDTH)]
        characters = np.minimum(self._windows[self._starts[lines]] * column_mask, ord("~"))
        np.maximum(characters, _SPACE, out=rows[:, :_WIDTH])  # printable ASCII is unchanged
        return rows


def _is_one_of(values: Ints, choices: Ints) -> Bools:
    mask = values == choices[0]
    for choice in choices[1:]:
        mask |= values == choice
    return np.asarray(mask)


def _has_elements(atoms: Ints) -> bool:
    """Return whether the element column is valid. Pre-1996 files have line numbers there, and AutoDock types."""
    has_digits = np.isin(atoms[:, _ELEMENT], list(b"0123456789")).any()
    return bool(np.isin(atoms[:, _CHARGE_SIGN], list(b" +-")).all() and not has_digits)


def _check_coordinates(atoms: Ints) -> None:
    """Raise InputError for a non-numeric or misaligned coordinate, which gemmi would silently misread."""
    for row in atoms[(atoms[:, _DECIMAL_POINTS] != ord(".")).any(1)]:
        line = row.tobytes().decode("latin-1")
        try:
            for columns in _COORDINATES:
                float(line[columns])
        except ValueError:
            cause = "a coordinate is not a number, or is out of its columns as in a PQR file"
            raise InputError(f"{cause}: {line.strip()}") from None


def _normalise_residue_names(atoms: Ints) -> None:
    """Replace 4-letter force-field names such as LYSH in `atoms`, unless column 21 starts a long chain name."""
    if (atoms[:, _RESIDUE_NAME.stop - 1] == _SPACE).all():
        return
    fields = np.ascontiguousarray(atoms[:, _RESIDUE_NAME.start : _CHAIN + 1]).view("S5")[:, 0]
    names = {field: normalise_residue_name(field[:4].decode("latin-1")) for field in np.unique(fields).tolist()}
    long_chain_names = {field[3:] for field, standard_name in names.items() if standard_name is None}
    for field, standard_name in names.items():
        if standard_name and field[3:] not in long_chain_names:
            atoms[fields == field, _RESIDUE_NAME] = list(standard_name.ljust(4).encode())
