"""Smith-Waterman alignment of residue states, of one query against many targets at once."""

import numpy as np

from foldcut.core.arrays import Floats, Ints

_ROWS_PER_BLOCK = 32  # so that their similarities stay in the cache


def compute_alignment_scores(query: Floats, targets: Floats, lengths: Ints, shift: float, gap: float) -> Floats:
    """Return the best local alignment score of `query` with each target.

    Each row of the dynamic programming table is filled for all targets in a few array operations. Every column is
    offset by a ramp that rises by the gap cost, so the best horizontal gap is a running maximum. The ramp jumps at each
    padding column, so that no alignment continues from one target into the next.

    Args:
        query: The query's residue states (L x width).
        targets: The targets' residue states, concatenated, with one padding row before each target.
        lengths: Each target's number of residues.
        shift: What is subtracted from the dot product of each aligned pair.
        gap: The cost of each skipped residue.
    """
    starts = np.cumsum(lengths + 1) - (lengths + 1)
    increments = np.full(len(targets), gap, np.float32)
    increments[starts] = min(len(query), int(lengths.max())) + 1
    ramp = np.cumsum(increments, dtype=np.float32)
    diagonal_offsets = np.full(len(targets), gap - shift, np.float32)
    diagonal_offsets[starts] = -1e4

    row, best, diagonal = ramp.copy(), ramp.copy(), ramp.copy()
    columns, gap_cost = np.ascontiguousarray(targets.T), np.array(gap, np.float32)
    row_head, diagonal_tail, row_bits = row[:-1], diagonal[1:], row.view(np.int32)
    for start in range(0, len(query), _ROWS_PER_BLOCK):
        gains = query[start : start + _ROWS_PER_BLOCK] @ columns
        gains += diagonal_offsets
        for gain in gains[:, 1:]:
            np.add(row_head, gain, out=diagonal_tail)
            np.maximum(diagonal, ramp, out=diagonal)  # an alignment may start anywhere
            np.maximum(best, diagonal, out=best)
            row -= gap_cost
            np.maximum(row, diagonal, out=row)
            # Positive floats sort as their bits do, and a running maximum of integers is several times faster.
            np.maximum.accumulate(row_bits, out=row_bits)
    return np.asarray(np.maximum.reduceat(best - ramp, starts))
