"""Properties of a region that follow from its amino-acid composition alone."""

import numpy as np

from .arrays import Bools, Floats, find_true_runs

MEMBRANE_WINDOW, MEMBRANE_HYDROPATHY = 19, 1.6
"""Kyte and Doolittle 1982 found that a mean hydropathy over 1.6 in 19 residues marks a membrane helix."""
CORE_RESIDUES = "LIMFYWC"
"""They are a fifth or more of most folds, and a seventh of most disorder."""

_HYDROPATHY = np.zeros(256)
_HYDROPATHY[list(b"IVLFCMAGTS")] = 4.5, 4.2, 3.8, 2.8, 2.5, 1.9, 1.8, -0.4, -0.7, -0.8
_HYDROPATHY[list(b"WYPHEQDNKR")] = -0.9, -1.3, -1.6, -3.2, -3.5, -3.5, -3.5, -3.5, -3.9, -4.5

_COIL_SCORES = np.zeros(256)
_COIL_SCORES[list(b"EKQRLA")] = 1
_COIL_SCORES[list(b"PGFWYC")] = -2  # these break a helix, or form a globular core
_IS_INTERFACE_RESIDUE = np.zeros(256)
_IS_INTERFACE_RESIDUE[list(b"LIMV")] = 1
_COIL_WINDOW, _COIL_MARGIN = 42, 5  # residues; a window's ends often lie past the helix
_MIN_COIL_SCORE = 0.4  # the mean is about 0.5 in a coiled coil, and 0 in most folds
_MIN_INTERFACE_FRACTION = 0.19


def compute_hydropathy(sequence: str, window: int = MEMBRANE_WINDOW) -> Floats:
    """Return the mean hydropathy of each `window` residues of `sequence`, indexed by the first residue."""
    return _compute_window_means(_HYDROPATHY, sequence, window)


def has_transmembrane_helix(sequence: str) -> bool:
    """Return whether `sequence` has a window as hydrophobic as a membrane helix."""
    return bool((compute_hydropathy(sequence) > MEMBRANE_HYDROPATHY).any())


def compute_residue_fraction(residue_codes: str, sequence: str) -> float:
    """Return the fraction of `sequence` whose residues are among the one-letter `residue_codes`."""
    return sum(map(sequence.count, residue_codes)) / len(sequence)


def mark_coiled_coils(sequence: str) -> Bools:
    """Return a mask of the residues of `sequence` that are in a coiled coil, by composition."""
    scores = _compute_window_means(_COIL_SCORES, sequence, _COIL_WINDOW)
    interface_fractions = _compute_window_means(_IS_INTERFACE_RESIDUE, sequence, _COIL_WINDOW)
    is_coil_window = (scores >= _MIN_COIL_SCORE) & (interface_fractions >= _MIN_INTERFACE_FRACTION)
    is_coil = np.zeros(len(sequence), bool)
    for start, end in find_true_runs(is_coil_window):
        is_coil[start + _COIL_MARGIN : end - 1 + _COIL_WINDOW - _COIL_MARGIN] = True
    return is_coil


def _compute_window_means(values_by_code: Floats, sequence: str, window: int) -> Floats:
    values = values_by_code[np.frombuffer(sequence.encode(), np.uint8)]
    return np.convolve(values, np.full(window, 1 / window), "valid") if len(values) >= window else np.zeros(0)
