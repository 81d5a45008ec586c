"""Readers for HH-suite's HHM, PSI-BLAST's PSSM, DistDom's .feat and a distance matrix."""

import io
import re
import warnings

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.features import PROFILE_WIDTH, Features
from foldcut.errors import InputError

from . import columns

_HHM_STATE = re.compile(r"^[ \t]*([A-Za-z-]) \d+\s+((?:[\d*]+\s+){20})\d+[ \t]*\n\s*((?:[\d*]+\s+){7})", re.M)
_PSSM_ROW = re.compile(r"^\s*\d+ ([A-Za-z*])\s(.*)$", re.M)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")  # no space precedes a value of -10 or less
_PSSM_ROW_WIDTH = 41  # log-odds, percentages, and the information
_MIN_NEIGHBOUR_DISTANCE = 2.0  # angstroms; real neighbours are 3.8 apart


def _decode_text(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


def read_hhm(content: bytes, sequence: str, source: str = "hhm") -> Features:
    """Return the emission and transition columns for `sequence` from the HHM file `content`, attributed to `source`."""
    states = _HHM_STATE.findall(_decode_text(content).partition("\nHMM ")[2])
    if not states:
        raise InputError("not an HHM file: no match states found")
    columns.check_same_sequence(columns.encode_sequence("".join(state[0] for state in states)), sequence)
    costs = [[np.inf if "*" in value else int(value) for value in (a + b).split()] for _, a, b in states]
    return columns.build_profile_features(sequence, source, hmm=2 ** (np.array(costs) / -1000))


def read_pssm(content: bytes, sequence: str, source: str = "pssm") -> Features:
    """Return the PSSM columns for `sequence` from PSI-BLAST's text file `content`, attributed to `source`."""
    rows = _PSSM_ROW.findall(_decode_text(content))
    numbers = [_NUMBER.findall(rest)[:_PSSM_ROW_WIDTH] for _, rest in rows]
    if not rows or any(len(row) < _PSSM_ROW_WIDTH for row in numbers):
        raise InputError("not a complete PSSM in the format of `psiblast -out_ascii_pssm`")
    columns.check_same_sequence(columns.encode_sequence("".join(letter for letter, _ in rows)), sequence)
    values = np.array(numbers, float)
    pssm = columns.build_pssm_columns(values[:, :20], values[:, -1])
    return columns.build_profile_features(sequence, source, pssm=pssm)


def read_feat(content: bytes, sequence: str) -> Features:
    """Return the whole profile of `sequence` from `content`, a 73-column file of DistDom's feature generator."""
    features = Features(_parse_matrix(content))
    return validate_features(Features(features.profile, None, dict.fromkeys(features.sources, "feat")), sequence)


def read_distances(content: bytes, sequence: str) -> Features:
    """Return the distance map of `sequence` from `content`, a text matrix (L x L) in angstroms."""
    return validate_features(Features(None, _parse_matrix(content), {"distances": "supplied"}), sequence)


def _parse_matrix(content: bytes) -> Floats:
    try:
        with warnings.catch_warnings(action="ignore"):  # an empty file fails the check of its shape
            return np.loadtxt(_decode_text(content).splitlines(), np.float32, ndmin=2)
    except ValueError as error:
        raise InputError(f"not a table of numbers separated by spaces: {str(error)[:120]}") from None


def validate_features(features: Features, sequence: str) -> Features:
    """Return `features`, or raise InputError if their shapes, ranges or residues do not match `sequence`."""
    length = len(sequence)
    if (profile := features.profile) is not None:
        if profile.ndim != 2 or profile.shape[1] != PROFILE_WIDTH:
            raise InputError(f"the profile has the shape {profile.shape}, and needs {PROFILE_WIDTH} columns")
        if not ((profile > -0.01) & (profile < 1.01)).all():
            raise InputError(f"the profile has values outside [0, 1]: {profile.min():g} to {profile.max():g}")
        columns.check_same_sequence(columns.decode_profile_sequence(profile), sequence)
    if (distances := features.distances) is not None:
        if distances.shape != (length, length):
            shape = " x ".join(map(str, distances.shape))
            raise InputError(f"the distance map is {shape}, but the sequence has {length} residues")
        if not np.isfinite(distances).all():
            raise InputError("the distance map has NaN or infinite values")
        if distances.min() < 0 or (length > 1 and distances.max() <= 1):
            raise InputError("the distance map is already normalised or thresholded; supply it in angstroms")
        if length > 1 and np.median(distances.diagonal(1)) < _MIN_NEIGHBOUR_DISTANCE:
            raise InputError(
                "adjacent residues in the distance map are under 2 apart; supply the full map in angstroms"
            )
    return features
