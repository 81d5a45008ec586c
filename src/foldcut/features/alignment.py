"""All 73 columns from an A3M alignment, through sequence weights and pseudocounts."""

import functools
from collections.abc import Iterator
from itertools import islice

import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.features import Features
from foldcut.errors import InputError
from foldcut.io.a3m import get_query_sequence, iter_aligned_rows

from . import columns
from .columns import AMINO_ACIDS, BACKGROUND, UNKNOWN

_GAP = UNKNOWN + 1
_STATE_COUNT = _GAP + 1
_PSEUDOCOUNTS = 10.0  # as in the first PSI-BLAST
_CELLS_PER_BLOCK = 2**20
_LOWER_CASE = bytes(range(ord("a"), ord("z") + 1))
_CODES = columns.RESIDUE_CODES.copy()
_CODES[ord("-")] = _GAP


def _iter_blocks(a3m: bytes, length: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield, per block of sequences, the residue codes in the match columns and the insertion length after each."""
    rows, row_count = iter_aligned_rows(a3m), 0
    while block := list(islice(rows, _CELLS_PER_BLOCK // length)):
        for number, row in enumerate(block, row_count + 1):
            if (match_count := len(row.translate(None, _LOWER_CASE))) != length:
                raise InputError(f"sequence {number} has {match_count} match columns, but the first has {length}")
        characters = np.frombuffer(b"".join(block), np.uint8)
        match_indices = ((characters < ord("a")) | (characters > ord("z"))).nonzero()[0]
        inserted = (np.diff(match_indices, append=len(characters)) - 1).reshape(-1, length)
        yield _CODES[characters[match_indices]].reshape(-1, length), inserted
        row_count += len(block)


def _count_column_states(codes: Ints, weights: Floats | None = None) -> Floats:
    cells = codes + _STATE_COUNT * np.arange(codes.shape[1])
    cell_weights = None if weights is None else weights.repeat(codes.shape[1])
    return (
        np.bincount(cells.ravel(), cell_weights, _STATE_COUNT * codes.shape[1]).reshape(-1, _STATE_COUNT).astype(float)
    )


def read_a3m(a3m: bytes, sequence: str, source: str = "a3m") -> Features:
    """Return the whole profile of `sequence`, from its alignment `a3m`, with `source` as the source of each part."""
    columns.check_same_sequence(columns.encode_sequence(get_query_sequence(a3m).replace("-", "")), sequence)
    length = len(sequence)
    counts = sum(_count_column_states(codes) for codes, _ in _iter_blocks(a3m, length))
    assert isinstance(counts, np.ndarray)
    type_counts = (counts[:, :UNKNOWN] > 0).sum(1)
    # Henikoff weights: a column's weight is divided among its residue types, then among the sequences of each type.
    state_weights = 1 / np.maximum(counts * type_counts[:, None], 1)
    state_weights[:, UNKNOWN:] = 0

    weighted, transition_counts = np.zeros((length, _STATE_COUNT)), np.zeros((length, 7))
    for codes, inserted in _iter_blocks(a3m, length):
        weights = state_weights[np.arange(length), codes].sum(1)
        weighted += _count_column_states(codes, weights)
        transition_counts += _count_transitions(codes, inserted, weights)
    observed = weighted[:, :UNKNOWN] + 1e-12 * BACKGROUND
    frequencies = observed / observed.sum(1, keepdims=True)

    observation_weight = max(type_counts.mean() - 1, 0)
    smoothed = (observation_weight * frequencies + _PSEUDOCOUNTS * frequencies @ _load_substitution_probabilities()) / (
        observation_weight + _PSEUDOCOUNTS
    )
    log_odds = np.rint(2 * np.log2(smoothed / BACKGROUND))[:, columns.TO_PSSM_ORDER]
    transitions = [
        group / np.maximum(group.sum(1, keepdims=True), 1e-12) for group in np.split(transition_counts, [3, 5], axis=1)
    ]
    return columns.build_profile_features(
        sequence,
        source,
        pssm=columns.build_pssm_columns(log_odds, columns.compute_information(smoothed)),
        hmm=np.column_stack([frequencies, *transitions]),
        frequencies=frequencies,
    )


def _count_transitions(codes: Ints, inserted: Ints, weights: Floats) -> Floats:
    """Return weighted counts of M>M, M>I, M>D, I>M, I>I, D>M and D>D per column. Terminal gaps are not deletions."""
    is_match = codes != _GAP
    deleted = ~is_match & (is_match.cumsum(1) > 0) & (is_match[:, ::-1].cumsum(1)[:, ::-1] > 0)
    next_deleted = np.roll(deleted, -1, axis=1)
    inserts = is_match & (inserted > 0)
    inserts[:, -1] = False
    stays = is_match & ~inserts
    masks = (
        stays & ~next_deleted,
        inserts,
        stays & next_deleted,
        inserts,
        inserts * (inserted - 1),
        deleted & ~next_deleted,
        deleted & next_deleted,
    )
    return np.column_stack([weights @ mask for mask in masks])


@functools.cache
def _load_substitution_probabilities() -> Floats:
    """Return BLOSUM62 as conditional substitution probabilities (20 x 20)."""
    from Bio.Align import substitution_matrices

    scores = substitution_matrices.load("BLOSUM62")  # type: ignore[no-untyped-call]
    odds = 2 ** (np.array([[scores[a][b] for b in AMINO_ACIDS] for a in AMINO_ACIDS]) / 2) * BACKGROUND
    return np.asarray(odds / odds.sum(1, keepdims=True))
