"""Decides whether a B-factor column holds pLDDT, from the file's header, name and layout, and from the values.

The thresholds were chosen on AlphaFold DB's structures and on experimental entries stripped of their headers.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from foldcut.core.arrays import Floats, find_pairs_within

PREDICTOR_FILE_ID = re.compile(
    r"AF-.+-model_v\d+|(?:.+_)?(?:un)?relaxed_(?:rank_\d+_\w*)?model_\d\w*|ranked_\d+|.*seed-\d+_sample-\d+_model"
    r"|fold_.+_model_\d|pred\.(?:model_idx|rank)_[\w.]+"
)
"""The names that AlphaFold DB, AlphaFold 2 and 3, ColabFold, AlphaFold Server and Chai-1 give their structures."""

_SAMPLED_RESIDUES, _SAMPLED_CHAINS = 200, 8
_BURIAL_RADIUS = 12.0  # angstroms
_WEAK_CORRELATION, _CLEAR_CORRELATION, _STRONG_CORRELATION, _MIN_Z_SCORE = 0.1, 0.25, 0.6, 1.5
_MIN_PEAK, _LOW_PEAK, _CONFIDENT, _HIGH_PEAK = 55.0, 70.0, 75.0, 85.0
_MIN_PLDDT, _MAX_OUTLIER_FRACTION = 14.0, 0.02  # AlphaFold gives almost no residue less
_MIN_TOP_DECILE = 0.92  # a homology model's quality score, such as QMEANDisCo, seldom reaches this

_Trace = tuple[Floats, Floats]


def is_plddt_column(
    traces: Sequence[_Trace], *, declared: bool, hinted: bool, is_complete: bool, is_per_residue: Callable[[], bool]
) -> bool:
    """Return whether the B-factor column holds pLDDT, which rises with burial where a B-factor falls.

    Args:
        traces: Each chain's C-alpha coordinates (L x 3) and values (L).
        declared: Whether the header, the name or a score file marks the structure as predicted.
        hinted: Whether the file starts as AlphaFold's and OpenFold's do.
        is_complete: Whether every chain is numbered from 1 without gaps, as a predicted chain is.
        is_per_residue: Returns whether all atoms of a residue share one value. It parses the file again.
    """
    values = np.concatenate([chain_values for _, chain_values in traces])
    lowest, highest = values.min(), values.max()
    if not 0 <= lowest < highest <= 100:
        return False
    scale = 100 if highest <= 1 else 1
    deviations = values - values.mean()
    is_left_skewed = bool(highest * scale >= _HIGH_PEAK and deviations**2 @ deviations < 0)
    if declared:
        is_confident = 2 * int(np.count_nonzero(values * scale >= _CONFIDENT)) > len(values)
        return (is_left_skewed and is_confident) or _is_unlike_b_factors(traces, values * scale)
    if scale == 100 and not hinted and np.quantile(values, 0.9) < _MIN_TOP_DECILE and is_per_residue():
        return False
    # Group B-factors are per residue too, so without the hint the values must not fall with burial at all.
    is_candidate = hinted or (is_complete and not _falls_with_burial(traces, _WEAK_CORRELATION))
    if scale == 1 and is_candidate and _is_unlike_b_factors(traces, values) and is_per_residue():
        return True
    if highest * scale < _MIN_PEAK or lowest == 0:
        return False
    # A chain from a large complex may have B-factors that rise slightly with burial, so a weak correlation counts only
    # with other evidence: values that accumulate under a ceiling near 100, or the file's layout.
    return _correlates_with_burial(traces, _WEAK_CORRELATION if is_left_skewed or hinted else _STRONG_CORRELATION)


def _is_unlike_b_factors(traces: Sequence[_Trace], values: Floats) -> bool:
    """Return False for `values` (0-100) like B-factors. A file keeps its title and name when its pLDDT is converted."""
    values = values[values > 0]  # some programs write 0 for what they did not predict
    if np.count_nonzero(values < _MIN_PLDDT) > _MAX_OUTLIER_FRACTION * len(values):
        return False
    # Where pLDDT is low everywhere, it often falls with burial by chance.
    min_correlation = _STRONG_CORRELATION if values.max() < _LOW_PEAK else _CLEAR_CORRELATION
    return not _falls_with_burial(traces, min_correlation)


def _falls_with_burial(traces: Sequence[_Trace], min_correlation: float) -> bool:
    return _correlates_with_burial([(coordinates, -values) for coordinates, values in traces], min_correlation)


def _correlates_with_burial(traces: Sequence[_Trace], min_correlation: float) -> bool:
    """Return whether the values' correlation with neighbour count is significant and over `min_correlation`."""
    weighted_correlation = residue_count = 0.0
    for coordinates, values in traces[:_SAMPLED_CHAINS]:
        step = len(values) // _SAMPLED_RESIDUES + 1
        burial = np.count_nonzero(find_pairs_within(coordinates[::step], coordinates, _BURIAL_RADIUS), axis=1)
        if spread := burial.std() * values[::step].std():
            weighted_correlation += float((burial - burial.mean()) @ values[::step] / spread)
            residue_count += len(burial)
    return bool(weighted_correlation > max(min_correlation * residue_count, _MIN_Z_SCORE * residue_count**0.5))
