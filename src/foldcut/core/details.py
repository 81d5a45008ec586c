"""The boundary curve and the coarse residue-pair map that a segmentation carries on request."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints

_MAX_CELL_COUNT = 256
_MIN_CELL_SIZE = 4  # residues


@dataclass(frozen=True, eq=False)
class Details:
    """The method's raw output for a segmentation. It is computed only on request."""

    boundary: Floats
    """For each residue, the probability that it is at a boundary."""
    threshold: float
    """The probability from which a residue counts as a boundary."""
    pair_map: Floats
    """N x N, with N at most 256, sampled evenly over the chain."""
    pair_map_kind: str = "same_domain"
    """`same_domain` for probabilities, or `distance` for angstroms."""
    unseen: tuple[tuple[int, int], ...] = ()
    """The regions that were masked as disordered before inference. Their probabilities are undefined."""


def sample_map_positions(length: int) -> Ints:
    """Return the position at the centre of each cell of the pair map, for a chain of `length` residues."""
    cells = min(-(-length // _MIN_CELL_SIZE), _MAX_CELL_COUNT)
    return ((np.arange(cells) + 0.5) * length / cells).astype(np.int64)
