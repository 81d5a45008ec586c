"""Assigns a chain's domains to rigid groups, by PAE or else by interface contacts. docs/groups.md has the sources."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from foldcut.core.arrays import Floats, Ints, find_pairs_within
from foldcut.core.chain import Chain
from foldcut.core.components import number_components
from foldcut.core.domains import Segmentation

MAX_MEDIAN_PAE = 5.0  # angstroms; the cutoff of Phenix's pae_to_domains, applied to TED's inter-domain median
MIN_INTERFACE_CONTACTS = 10  # residue pairs; CASP15's minimum for a fixed orientation of two domains
_CONTACT_DISTANCE = 8.0  # angstroms between C-alphas
_MIN_SEQUENCE_SEPARATION = 6  # excludes the contacts that any hinge has


def add_groups(segmentation: Segmentation, chain: Chain) -> Segmentation:
    """Return `segmentation` with each domain's `group` and with `group_source`.

    `chain.pae` decides if it is present, and otherwise `chain.coordinates`. The segmentation is returned unchanged if
    the chain has neither, or if it already has groups.
    """
    if segmentation.group_source or (chain.pae is None and chain.coordinates is None):
        return segmentation
    residues = [domain.residues for domain in segmentation.domains]
    if chain.pae is not None:
        source, edges = "pae", _iter_low_pae_pairs(residues, chain.pae)
    else:
        source, edges = "contacts", _iter_interface_pairs(residues, np.asarray(chain.coordinates))
    groups = number_components(len(residues), edges)
    domains = tuple(replace(domain, group=group) for domain, group in zip(segmentation.domains, groups, strict=True))
    return replace(segmentation, domains=domains, group_source=source)


def compute_median_pae(pae: Floats, first: Ints, second: Ints) -> float:
    """Return the median of `pae` (L x L) between the positions `first` and `second`, over both directions."""
    return float(np.median([pae[np.ix_(first, second)], pae[np.ix_(second, first)].T]))


def count_interface_contacts(coordinates: Floats, first: Ints, second: Ints) -> int:
    """Return the number of contacts between the positions `first` and `second` of `coordinates` (L x 3)."""
    rows, columns = find_pairs_within(coordinates[first], coordinates[second], _CONTACT_DISTANCE).nonzero()
    return int(np.count_nonzero(np.abs(first[rows] - second[columns]) >= _MIN_SEQUENCE_SEPARATION))


def _iter_low_pae_pairs(residues: list[Ints], pae: Floats) -> Iterator[tuple[int, int]]:
    for first, second in combinations(range(len(residues)), 2):
        if compute_median_pae(pae, residues[first], residues[second]) < MAX_MEDIAN_PAE:
            yield first, second


def _iter_interface_pairs(residues: list[Ints], coordinates: Floats) -> Iterator[tuple[int, int]]:
    if len(residues) < 2:
        return
    # Only domains whose bounding boxes are within the contact distance are compared.
    lower = np.array([coordinates[positions].min(0) for positions in residues])
    upper = np.array([coordinates[positions].max(0) for positions in residues]) + _CONTACT_DISTANCE
    reaches = (lower[:, None] < upper).all(2)
    for first, second in np.argwhere(np.triu(reaches & reaches.T, 1)).tolist():
        if count_interface_contacts(coordinates, residues[first], residues[second]) >= MIN_INTERFACE_CONTACTS:
            yield first, second
