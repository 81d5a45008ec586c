"""Gives later exact copies of a region, as in polyubiquitin or a designed tandem, the map of the first copy.

ESM-2 predicts an exact copy from the earlier one, so its attention shows fewer of the copy's contacts.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from foldcut.core.arrays import find_run_edges
from foldcut.methods.pairnet.decoding import RESIDUES_PER_TOKEN, PairMaps


def copy_maps_to_repeats(maps: PairMaps, sequence: str, min_length: int) -> PairMaps:
    """Return `maps` in which each repeat in `sequence` of `min_length` or more has its first copy's "same domain"."""
    first_starts: dict[str, int] = {}
    starts = range(len(sequence) - min_length + 1)
    shifts = np.array(
        [start - first_starts.setdefault(sequence[start : start + min_length], start) for start in starts]
    )
    if not shifts.any():
        return maps
    same = maps.same.copy()
    for start, run_end in pairwise(find_run_edges(shifts)):
        shift, end = int(shifts[start]), run_end - 1 + min_length
        if shift:
            tokens = np.arange(-(-start // RESIDUES_PER_TOKEN), end // RESIDUES_PER_TOKEN)
            first_tokens = np.maximum(tokens - round(shift / RESIDUES_PER_TOKEN), 0)
            same[start:end, tokens] = same[start - shift : end - shift, first_tokens]
    return replace(maps, same=same)
