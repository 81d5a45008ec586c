"""Classifies the regions outside a chain's domains."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from foldcut.core.arrays import Bools, find_true_runs
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.composition import (
    MEMBRANE_HYDROPATHY,
    MEMBRANE_WINDOW,
    compute_hydropathy,
    compute_residue_fraction,
    mark_coiled_coils,
)
from foldcut.core.domains import Domain, Region, RegionKind
from foldcut.core.limits import MIN_DOMAIN_LENGTH

from .secondary_structure import SecondaryStructure

_MIN_HELIX_LENGTH, _MAX_KINK_LENGTH = 14, 4
_MIN_REGION_LENGTH = 6  # beside a helix; anything shorter is part of it
_MIN_DISORDER_LENGTH, _MAX_LINKER_LENGTH = 10, 40
_ORDERED_PLDDT, _HELIX_PLDDT = 70.0, 60.0
_HELIX_BREAKERS, _MIN_BREAKER_FRACTION = "PGS", 0.11  # a coiled coil has fewer


def find_regions(chain: Chain, domains: tuple[Domain, ...], structure: SecondaryStructure | None) -> tuple[Region, ...]:
    """Return the regions of `chain` outside `domains`. `structure` is None for a chain without coordinates."""
    if len(chain) < MIN_DOMAIN_LENGTH:
        return (Region((0, len(chain)), "short"),)
    edges = [0, *sorted(edge for domain in domains for segment in domain.segments for edge in segment), len(chain)]
    gaps = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end > start]
    return tuple(region for gap in gaps for region in _split_gap(chain, gap, structure, has_domains=bool(domains)))


def _split_gap(chain: Chain, gap: Segment, structure: SecondaryStructure | None, has_domains: bool) -> Iterator[Region]:
    """Yield the helices in `gap` and the regions between them."""
    start, end = gap
    helices = _find_helices(chain, gap, structure) if end - start >= _MIN_HELIX_LENGTH else []
    edges = [start, *(edge for helix in helices for edge in helix), end]
    for index, (first, last) in enumerate(pairwise(edges)):
        if index % 2:
            yield Region((first, last), "helix")
        elif last > first:
            yield Region((first, last), _classify_region(chain, first, last, has_domains))


def _find_helices(chain: Chain, gap: Segment, structure: SecondaryStructure | None) -> list[Segment]:
    start, end = gap
    if structure is None:
        is_helix = _mark_membrane_helices(chain.sequence[start:end]) | mark_coiled_coils(chain.sequence[start:end])
    else:
        is_helix = structure.is_helix[start:end].copy()
        if chain.plddt is not None:  # predictors also place helices in disordered regions
            is_helix &= chain.plddt[start:end] >= _HELIX_PLDDT
    if np.count_nonzero(is_helix) < _MIN_HELIX_LENGTH:
        return []
    _fill_gaps(is_helix, _MAX_KINK_LENGTH, include_termini=False)
    for first, last in find_true_runs(is_helix):
        is_helix[first:last] = last - first >= _MIN_HELIX_LENGTH
    _fill_gaps(is_helix, _MIN_REGION_LENGTH - 1, include_termini=True)
    return [(start + first, start + last) for first, last in find_true_runs(is_helix)]


def _fill_gaps(mask: Bools, max_length: int, *, include_termini: bool) -> None:
    for start, end in find_true_runs(~mask):
        if end - start <= max_length and (include_termini or (start > 0 and end < len(mask))):
            mask[start:end] = True


def _mark_membrane_helices(sequence: str) -> Bools:
    """Return a mask of each hydrophobic region's peak window in `sequence`, which includes most signal peptides."""
    hydropathy, mask = compute_hydropathy(sequence), np.zeros(len(sequence), bool)
    for start, end in find_true_runs(hydropathy > MEMBRANE_HYDROPATHY):
        peak = start + int(hydropathy[start:end].argmax())
        mask[peak : peak + MEMBRANE_WINDOW] = True
    return mask


def _classify_region(chain: Chain, start: int, end: int, has_domains: bool) -> RegionKind | None:
    """Return the kind of the non-helical region from `start` to `end`, or None if it cannot be determined."""
    length = end - start
    if length >= _MIN_DISORDER_LENGTH and _is_disordered(chain, start, end, has_domains):
        return "disordered"
    if has_domains and (length <= _MAX_LINKER_LENGTH or chain.coordinates is not None):
        return "linker"
    return None


def _is_disordered(chain: Chain, start: int, end: int, has_domains: bool) -> bool:
    """Return whether the region has low pLDDT or, for a sequence, is terminal or long and not a coiled coil."""
    if chain.coordinates is not None:
        return chain.plddt is not None and bool(chain.plddt[start:end].mean() < _ORDERED_PLDDT)
    is_inside = has_domains and start > 0 and end < len(chain)
    if is_inside and end - start <= _MAX_LINKER_LENGTH:
        return False
    return compute_residue_fraction(_HELIX_BREAKERS, chain.sequence[start:end]) >= _MIN_BREAKER_FRACTION
