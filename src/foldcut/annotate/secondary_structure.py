"""Assigns helices and strands from C-alphas alone, by distances along the chain and by strand pairing.

The approach is that of P-SEA (Labesse et al. 1997). The thresholds were fitted to DSSP on experimental entries.
"""

from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, find_pairs_within, find_true_runs

_HELIX_SPANS = {2: (5.0, 6.1), 3: (4.6, 5.7), 4: (5.6, 6.6)}
"""The range of distances from residue i to i + key in an alpha helix, in angstroms."""
_MIN_STRAND_SPAN = 5.9  # angstroms from the residue before to the one after
_MAX_CROSS_STRAND_DISTANCE = 5.4
_MAX_BONDED_DISTANCE = 4.3
_MIN_HELIX_LENGTH, _MIN_STRAND_LENGTH = 5, 2
_PAIRING_CHUNK_SIZE = 1500


class SecondaryStructure(NamedTuple):
    """Per-residue masks of helices and strands."""

    is_helix: Bools
    is_strand: Bools


def assign_secondary_structure(coordinates: Floats) -> SecondaryStructure:
    """Return the secondary structure of a chain with the C-alpha `coordinates` (L x 3, in angstroms)."""
    length = len(coordinates)
    is_helix, is_strand = np.zeros((2, length), bool)
    if length < _MIN_HELIX_LENGTH:
        return SecondaryStructure(is_helix, is_strand)
    squared_spans = {step: _compute_squared_spans(coordinates, step) for step in (1, *_HELIX_SPANS)}

    is_turn_start = np.ones(length - 4, bool)
    for step, (min_span, max_span) in _HELIX_SPANS.items():
        spans = squared_spans[step][: length - 4]
        is_turn_start &= (spans > min_span**2) & (spans < max_span**2)
    for step in (1, 2, 3):  # the two ends of a turn are its caps, so that one helix stays apart from the next
        is_helix[step : length - 4 + step] |= is_turn_start

    is_bonded = squared_spans[1] < _MAX_BONDED_DISTANCE**2
    is_extended = (squared_spans[2] > _MIN_STRAND_SPAN**2) & is_bonded[1:] & is_bonded[:-1] & ~is_helix[1:-1]
    extended = 1 + is_extended.nonzero()[0]
    for start in range(0, len(extended), _PAIRING_CHUNK_SIZE):
        is_strand[_select_paired(coordinates, extended[start : start + _PAIRING_CHUNK_SIZE], extended)] = True
    is_strand[1:-1] |= is_strand[:-2] & is_strand[2:] & is_extended  # a bulge does not end a strand
    return SecondaryStructure(is_helix, is_strand)


def find_element_midpoints(structure: SecondaryStructure) -> tuple[list[int], list[int]]:
    """Return the middle position of each helix, and of each strand, in `structure`."""

    def find_midpoints(mask: Bools, min_length: int) -> list[int]:
        return [(start + end) // 2 for start, end in find_true_runs(mask) if end - start >= min_length]

    return find_midpoints(structure.is_helix, _MIN_HELIX_LENGTH - 1), find_midpoints(
        structure.is_strand, _MIN_STRAND_LENGTH
    )


def _compute_squared_spans(coordinates: Floats, step: int) -> Floats:
    vectors = coordinates[step:] - coordinates[:-step]
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors))


def _select_paired(coordinates: Floats, candidates: Ints, extended: Ints) -> Ints:
    """Return the `candidates` that, with both their neighbours, pair with a residue in `extended`."""
    rows, columns = np.divmod(
        np.flatnonzero(find_pairs_within(coordinates[candidates], coordinates[extended], _MAX_CROSS_STRAND_DISTANCE)),
        len(extended),
    )
    residues, partners = candidates[rows], extended[columns]

    def are_adjacent(first: Ints, second: Ints) -> Bools:
        vectors = coordinates[first] - coordinates[second]
        return np.asarray(np.einsum("ij,ij->i", vectors, vectors) < (_MAX_CROSS_STRAND_DISTANCE + 0.6) ** 2)

    is_parallel = are_adjacent(residues - 1, partners - 1) & are_adjacent(residues + 1, partners + 1)
    is_antiparallel = are_adjacent(residues - 1, partners + 1) & are_adjacent(residues + 1, partners - 1)
    return np.asarray(residues[(np.abs(residues - partners) > 2) & (is_parallel | is_antiparallel)])
