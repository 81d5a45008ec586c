"""Corrects decoded labels with what a structure shows: gaps, contacts and disulfide bonds."""

from dataclasses import dataclass

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, find_pairs_within, find_true_runs
from foldcut.core.chain import Chain
from foldcut.core.contacts import (
    CONTACT_DISTANCE,
    MIN_SEQUENCE_SEPARATION,
    compute_mean_contacts,
    find_disulfide_bonds,
    find_egf_spans,
    subsample_positions,
)


@dataclass(frozen=True)
class CleanupSettings:
    """The rules' constants. Lengths are in residues, and 0 disables a rule."""

    max_loop_length: int = 25
    """A masked loop up to this long returns to the domain on both its sides."""
    max_disulfide_domain_length: int = 80
    """No disulfide bond may join consecutive domains of which one is this short."""
    max_egf_length: int = 65
    """Nor may their boundary lie inside a span up to this long that has the bonds of an EGF-like domain."""
    min_fold_contacts: float = 0.7
    """A piece with fewer long-range contacts per residue is no domain. A zinc finger has about 3."""
    max_hairpin_length: int = 42
    max_hairpin_spread: float = 5.2
    """A short piece is a bare hairpin, and no domain, if the standard deviation of i + j over its contacts is lower."""
    max_hairpin_cysteines: int = 3
    """With more it may be a disulfide-bonded fold, such as an EGF-like domain."""


def restore_masked_loops(labels: Ints, is_included: Bools, settings: CleanupSettings) -> None:
    """In `labels`, give each run outside `is_included` to the domain on both its sides, if `settings` allow."""
    for start, end in find_true_runs(~is_included):
        is_loop = start > 0 and end < len(labels) and labels[start - 1] == labels[end]
        if is_loop and end - start <= settings.max_loop_length:
            labels[start:end] = labels[end]


def keep_disulfide_bonds(
    labels: Ints, sequence: str, coordinates: Floats, settings: CleanupSettings, min_domain: int
) -> None:
    """In `labels`, move each boundary beside a small domain to the nearest position that breaks no disulfide bond.

    The bonds follow from `sequence` and `coordinates`, and `settings` say what is small. An EGF-like domain counts as
    one more bond, since the geometry of a rod of them hardly shows where each ends. If every such position would
    leave a segment under `min_domain` residues, the two domains merge.
    """
    sizes = np.bincount(labels)[1:]
    if len(sizes) < 2 or not ((sizes > 0) & (sizes <= settings.max_disulfide_domain_length)).any():
        return
    disulfides = find_disulfide_bonds(sequence, coordinates)
    bonds: Ints = np.concatenate([disulfides, find_egf_spans(disulfides, settings.max_egf_length)])
    for first, second in bonds.tolist():
        before, after = labels[first], labels[second]
        if not before or not after or before == after:
            continue
        pair = ((labels == before) | (labels == after)).nonzero()[0]
        start, end = pair[0], pair[-1] + 1
        boundary = start + np.count_nonzero(labels == before)
        is_consecutive = end - start == len(pair) and (labels[start:boundary] == before).all()
        if not is_consecutive or min(boundary - start, end - boundary) > settings.max_disulfide_domain_length:
            continue
        inner = bonds[(bonds[:, 0] >= start) & (bonds[:, 1] < end)]
        positions = np.arange(start + min_domain, end - min_domain + 1)
        intact = positions[~((inner[:, :1] < positions) & (positions <= inner[:, 1:])).any(0)]
        boundary = intact[np.abs(intact - boundary).argmin()] if len(intact) else end
        labels[start:boundary], labels[boundary:end] = before, after


def estimate_fold_contacts(positions: Ints, chain: Chain, settings: CleanupSettings) -> float:
    """Return the long-range contacts per residue among `positions` of `chain`, or 0 for a bare hairpin.

    A hairpin, such as amyloid-beta's, only folds back on itself, so i + j is similar for all its contacts.
    `settings` give the limits.
    """
    coordinates = np.asarray(chain.coordinates)
    if len(positions) <= settings.max_hairpin_length and (
        sum(chain.sequence[position] == "C" for position in positions.tolist()) <= settings.max_hairpin_cysteines
    ):
        rows, columns = find_pairs_within(coordinates[positions], coordinates[positions], CONTACT_DISTANCE).nonzero()
        sums = (rows + columns)[columns - rows >= MIN_SEQUENCE_SEPARATION]
        if len(sums) and sums.std() < settings.max_hairpin_spread:
            return 0.0
    return compute_mean_contacts(coordinates, subsample_positions(positions), positions)
