"""Ubiquitin, and the results expected of any model: one copy is one domain, and two in tandem are two."""

import numpy as np

from foldcut.core.chain import Chain
from foldcut.core.result import Result

SUPERFAMILY = "3.10.20.90"

_SEQUENCE = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
# The C-alphas of PDB entry 1UBI (wwPDB, CC0), in angstroms.
_COORDINATES = """
    26.4 25.4  2.9  26.9 28.9  3.9  26.3 30.1  7.5  26.7 33.4  9.3  28.7 34.0 12.4  27.7 37.2 14.2  30.2 38.6 16.7
    29.7 41.1 19.5  31.4 43.9 17.5  28.9 44.1 14.7  31.1 42.0 12.4  29.6 39.0 10.6  31.7 36.3  9.3  30.6 33.9  6.5
    31.6 30.3  6.7  31.3 27.4  4.3  30.3 24.2  6.2  28.5 20.9  6.0  25.8 19.8  8.5  28.1 16.8  9.2  30.7 19.1 10.5
    31.4 19.1 14.2  31.3 22.2 16.4  35.0 21.7 17.1  35.7 21.9 13.3  33.6 25.1 13.0  35.6 26.7 15.7  38.8 25.8 13.9
    37.4 27.4 10.8  36.7 30.6 12.7  40.2 30.5 14.1  41.6 30.0 10.7  39.8 33.0  9.3  39.6 35.5 12.1  42.4 34.3 14.4
    40.2 33.7 17.4  41.4 30.8 19.5  38.8 28.1 19.9  39.0 28.0 23.7  37.7 31.6 23.7  34.8 30.7 21.5  31.2 30.3 22.7
    28.7 29.6 19.9  25.0 30.2 20.4  22.1 29.1 18.2  18.5 29.1 19.1  19.2 29.9 22.7  21.6 26.9 23.0  25.3 26.8 23.7
    26.8 24.5 21.1  28.9 21.6 22.2  32.3 20.7 20.5  31.5 17.0 20.0  28.2 17.6 18.3  27.5 18.3 14.6  25.6 21.1 13.1
    22.9 18.6 12.1  22.4 17.6 15.7  21.1 21.2 16.2  19.1 21.3 13.0  21.2 24.2 11.7  20.1 24.8  8.1  21.6 26.8  5.2
    21.9 30.6  5.8  21.5 30.3  9.6  23.2 32.7 11.9  25.3 31.6 14.9  26.2 34.0 17.7  29.8 34.2 18.8  30.5 35.3 22.3
    34.1 35.5 23.5  35.3 34.1 26.8  38.6 35.5 27.7  40.9 33.8 30.3  41.8 36.5 32.7  40.4 39.8 33.9
"""
_STEP_LENGTH = 3.8  # angstroms between neighbouring C-alphas
_MIN_IOU = 0.7
_MAX_ESTIMATED_DISTANCE = 24.0  # angstroms
_MIN_CORRELATION = 0.5


def build_ubiquitin(copies: int = 1, truncate_by: int = 0) -> Chain:
    """Return a chain of `copies` ubiquitins in tandem, without its last `truncate_by` residues."""
    unit = np.array(_COORDINATES.split(), float).reshape(-1, 3)
    span = unit[-1] - unit[0]
    shift = span + _STEP_LENGTH * span / np.linalg.norm(span)
    coordinates = np.concatenate([unit + copy * shift for copy in range(copies)])
    length = len(coordinates) - truncate_by
    return Chain("ubiquitin", (_SEQUENCE * copies)[:length], coordinates=coordinates[:length])


def describe_segmentation_mismatch(result: Result) -> str:
    """Return a description of the domains in `result` unless each copy is one domain, else an empty string."""
    assert result.chain is not None
    copy_indices = np.arange(len(result.chain)) // len(_SEQUENCE)
    copies = int(copy_indices[-1]) + 1
    ious = []
    for copy, domain in enumerate(result.domains):
        shared = np.count_nonzero(copy_indices[domain.residues] == copy)
        ious.append(shared / (len(domain) + len(_SEQUENCE) - shared))
    if len(ious) == copies and min(ious) >= _MIN_IOU:
        return ""
    return f"{copies} x ubiquitin is segmented as {result.positions or 'no domain'}"


def describe_superfamily_mismatch(result: Result) -> str:
    """Return a description of the first wrong superfamily in `result`, or an empty string. None is not wrong."""
    wrong = [domain.superfamily for domain in result.domains if domain.superfamily not in (None, SUPERFAMILY)]
    return f"ubiquitin is classified as {wrong[0]}, expected {SUPERFAMILY}" if wrong else ""


def describe_distance_mismatch(result: Result) -> str:
    """Return a description of the first copy's estimated distances in `result` if they are poor, or an empty string."""
    assert result.chain is not None and result.chain.features.distances is not None
    coordinates = np.asarray(build_ubiquitin().coordinates)
    expected = np.linalg.norm(coordinates[:, None] - coordinates, axis=2).clip(0, _MAX_ESTIMATED_DISTANCE)
    estimated = result.chain.features.distances[: len(coordinates), : len(coordinates)]
    correlation = np.corrcoef(expected.ravel(), estimated.ravel())[0, 1]
    if correlation >= _MIN_CORRELATION:
        return ""
    return f"ubiquitin's distances have a correlation of {correlation:.2f} with the true ones"
