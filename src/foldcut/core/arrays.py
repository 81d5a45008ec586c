"""Array type aliases and small array operations."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def find_run_edges(values: NDArray[Any]) -> list[int]:
    """Return the start index of each run of equal `values`, followed by the array's length."""
    if not len(values):
        return [0]
    changes: list[int] = ((values[1:] != values[:-1]).nonzero()[0] + 1).tolist()
    return [0, *changes, len(values)]


def find_true_runs(mask: Bools) -> list[tuple[int, int]]:
    """Return the half-open (start, end) spans over which `mask` is true."""
    edges = find_run_edges(mask)
    return [(start, end) for start, end in pairwise(edges) if mask[start]]


def round_up(length: int, multiple: int) -> int:
    """Return `length` rounded up to a multiple of `multiple`."""
    return -(-length // multiple) * multiple


def compute_squared_distances(rows: Floats, columns: Floats) -> Floats:
    """Return the M x N squared distances between the coordinates `rows` (M x 3) and `columns` (N x 3)."""
    rows, columns = rows - rows[0], columns - rows[0]  # The matrix product loses precision far from the origin.
    squares: Floats = rows @ (-2 * columns.T)
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", columns, columns)
    return squares


def find_pairs_within(rows: Floats, columns: Floats, distance: float) -> Bools:
    """Return the M x N mask of pairs from `rows` (M x 3) and `columns` (N x 3) that are closer than `distance`."""
    return compute_squared_distances(rows, columns) < distance**2


def sigmoid(logits: Floats) -> Floats:
    """Return the probabilities for `logits`."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))  # tanh cannot overflow, as exp can


def logit(probabilities: Floats, margin: float = 1e-6) -> Floats:
    """Return the log-odds of `probabilities`, which are first clipped to [margin, 1 - margin]."""
    clipped = np.clip(probabilities, margin, 1 - margin)
    return np.asarray(np.log(clipped / (1 - clipped)))


def compute_step_lengths(coordinates: Floats) -> Floats:
    """Return the L - 1 distances between consecutive `coordinates` (L x 3)."""
    steps = coordinates[1:] - coordinates[:-1]
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", steps, steps)))
