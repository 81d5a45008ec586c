"""The profile's 73 columns, in the order and scales of DistDom's own files. docs/features.md lists them."""

import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.features import PROFILE_PARTS, PROFILE_WIDTH, Features
from foldcut.errors import InputError

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"  # the order of HMM emissions and frequencies, and of this package's arrays
PSSM_ORDER = "ARNDCQEGHILKMFPSTWYV"
UNKNOWN = len(AMINO_ACIDS)
ATCHLEY_COLUMNS = slice(21, 26)
TO_PSSM_ORDER = [AMINO_ACIDS.index(letter) for letter in PSSM_ORDER]

# Robinson and Robinson 1991, which PSI-BLAST uses.
# fmt: off
BACKGROUND = np.array([
    0.07805, 0.01925, 0.05364, 0.06295, 0.03856, 0.07377, 0.02199, 0.05142, 0.05744, 0.09019,
    0.02243, 0.04487, 0.05203, 0.04264, 0.05129, 0.07120, 0.05841, 0.06441, 0.01330, 0.03216,
])
# Atchley et al. 2005, table 2.
_ATCHLEY = np.array([
    [-0.591, -1.302, -0.733, 1.570, -0.146], [-1.343, 0.465, -0.862, -1.020, -0.255],
    [1.050, 0.302, -3.656, -0.259, -3.242], [1.357, -1.453, 1.477, 0.113, -0.837],
    [-1.006, -0.590, 1.891, -0.397, 0.412], [-0.384, 1.652, 1.330, 1.045, 2.064],
    [0.336, -0.417, -1.673, -1.474, -0.078], [-1.239, -0.547, 2.131, 0.393, 0.816],
    [1.831, -0.561, 0.533, -0.277, 1.648], [-1.019, -0.987, -1.505, 1.266, -0.912],
    [-0.663, -1.524, 2.219, -1.005, 1.212], [0.945, 0.828, 1.299, -0.169, 0.933],
    [0.189, 2.081, -1.628, 0.421, -1.392], [0.931, -0.179, -3.005, -0.503, -1.853],
    [1.538, -0.055, 1.502, 0.440, 2.897], [-0.228, 1.399, -4.760, 0.670, -2.647],
    [-0.032, 0.326, 2.213, 0.908, 1.313], [-1.337, -0.279, -0.544, 1.242, -1.262],
    [-0.595, 0.009, 0.672, -2.128, -0.184], [0.260, 0.830, 3.097, -0.838, 1.512],
])
# fmt: on
_SCALED_ATCHLEY = (_ATCHLEY - _ATCHLEY.min(0)) / np.ptp(_ATCHLEY, axis=0)
_ATCHLEY_BY_CODE = np.vstack([_SCALED_ATCHLEY, _SCALED_ATCHLEY.mean(0)])
_TYPICAL_TRANSITIONS = (0.96, 0.02, 0.02, 0.3, 0.3, 0.3, 0.4)  # near the means of the paper's example

RESIDUE_CODES = np.full(256, UNKNOWN, np.uint8)
RESIDUE_CODES[list(AMINO_ACIDS.encode())] = np.arange(UNKNOWN)


def encode_sequence(sequence: str) -> Ints:
    """Return the index in AMINO_ACIDS, or UNKNOWN, of each residue of `sequence`."""
    return RESIDUE_CODES[np.frombuffer(sequence.upper().encode("ascii", "replace"), np.uint8)]


def check_same_sequence(codes: Ints, sequence: str) -> None:
    """Raise InputError unless `codes` encodes `sequence`. Non-standard residues match any, as programs rewrite them."""
    expected = encode_sequence(sequence)
    if len(codes) != len(expected):
        raise InputError(f"the profile has {len(codes)} residues, but the sequence has {len(expected)}")
    if (differing := ((codes != expected) & (codes != UNKNOWN) & (expected != UNKNOWN)).nonzero()[0]).size:
        index = differing[0]
        mismatch = f"residue {index + 1} is {AMINO_ACIDS[codes[index]]}, not {sequence[index]}"
        raise InputError(f"the profile is for another sequence: {mismatch}")


def decode_profile_sequence(profile: Floats) -> Ints:
    """Return the residue codes that the Atchley columns of `profile` (L x 73) encode."""
    differences = np.abs(profile[:, None, ATCHLEY_COLUMNS] - _SCALED_ATCHLEY).max(2)
    return np.asarray(np.where(differences.min(1) < 0.01, differences.argmin(1), UNKNOWN))


def build_pssm_columns(log_odds: Floats, information: Floats) -> Floats:
    """Return the 21 scaled PSSM columns, from `log_odds` (L x 20, half-bits, PSSM_ORDER) and `information` (bits)."""
    return np.column_stack([0.5 + 0.1 * log_odds, information / 6]).clip(0, 1)


def compute_information(probabilities: Floats) -> Floats:
    """Return the relative entropy to the background, in bits, of each row of `probabilities` (L x 20)."""
    return np.asarray((probabilities * np.log2(probabilities / BACKGROUND)).sum(1))


def build_profile_features(sequence: str, source: str, **parts: Floats) -> Features:
    """Return features for `sequence` that hold `parts`, keyed as in PROFILE_PARTS, each attributed to `source`."""
    profile = np.zeros((len(sequence), PROFILE_WIDTH), np.float32)
    profile[:, ATCHLEY_COLUMNS] = _ATCHLEY_BY_CODE[encode_sequence(sequence)]
    for part, values in parts.items():
        profile[:, PROFILE_PARTS[part]] = values
    return Features(profile, None, dict.fromkeys(parts, source))


def build_features_from_log_odds(sequence: str, log_odds: Floats, source: str) -> Features:
    """Return a whole profile for `sequence`, derived from PSSM `log_odds` (L x 20) and attributed to `source`."""
    odds = np.empty_like(log_odds)
    odds[:, TO_PSSM_ORDER] = 2 ** (log_odds / 2)
    probabilities = odds * BACKGROUND / (odds @ BACKGROUND)[:, None]
    hmm = np.column_stack([probabilities, np.tile(_TYPICAL_TRANSITIONS, (len(sequence), 1))])
    pssm = build_pssm_columns(log_odds, compute_information(probabilities))
    return build_profile_features(sequence, source, pssm=pssm, hmm=hmm, frequencies=probabilities)
