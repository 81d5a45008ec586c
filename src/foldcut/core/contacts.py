"""Long-range contacts, which tell a fold from a lone helix or a coil, and disulfide bonds."""

from itertools import pairwise

import numpy as np

from .arrays import Floats, Ints, find_pairs_within

CONTACT_DISTANCE = 10.0  # angstroms between C-alphas
MIN_SEQUENCE_SEPARATION = 9  # a helix has no such contact with itself

_TYPICAL_DISULFIDE_DISTANCE, _MAX_DISULFIDE_DISTANCE = 5.4, 7.0  # angstroms between C-alphas
_MAX_EGF_CYSTEINE_SPACING = 3  # from the end of one bond to the start of the next, as in CxC and CxxC
_SAMPLE_SIZE = 32
_PAIR_CHUNK_SIZE = 2**20


def find_contact_partners(coordinates: Floats, positions: Ints, partners: Ints) -> Ints:
    """Return each of `partners` once for every one of `positions` that it contacts. Both index `coordinates`."""
    matches, step = [], _PAIR_CHUNK_SIZE // len(partners) + 1
    partner_coordinates = coordinates.take(partners, 0)
    for start in range(0, len(positions), step):
        chunk = positions[start : start + step]
        is_contact = find_pairs_within(coordinates.take(chunk, 0), partner_coordinates, CONTACT_DISTANCE)
        rows, columns = np.divmod(is_contact.ravel().nonzero()[0], len(partners))
        neighbours = partners[columns]
        matches.append(neighbours[np.abs(chunk[rows] - neighbours) >= MIN_SEQUENCE_SEPARATION])
    return np.concatenate(matches)


def compute_mean_contacts(coordinates: Floats, positions: Ints, partners: Ints) -> float:
    """Return how many of `partners` a residue of `positions` contacts, on average. Both index `coordinates`."""
    return len(find_contact_partners(coordinates, positions, partners)) / len(positions)


def find_disulfide_bonds(sequence: str, coordinates: Floats) -> Ints:
    """Return the likely disulfide bonds as rows of two positions, the lower first.

    C-alpha `coordinates` (L x 3) are all that is known, so two cysteines of `sequence` count as bonded if they are
    within a bond's reach and no better-placed cysteine takes either. The two in a CxxC motif, which mostly bind a
    metal, do not count. Other ligands of one metal may.
    """
    cysteines = (np.frombuffer(sequence.encode(), np.uint8) == ord("C")).nonzero()[0]
    if len(cysteines) < 2:
        return np.zeros((0, 2), np.int64)
    points = coordinates[cysteines]
    first, second = find_pairs_within(points, points, _MAX_DISULFIDE_DISTANCE).nonzero()
    candidates = cysteines[np.column_stack([first, second])][cysteines[second] - cysteines[first] > 3]
    distances = np.linalg.norm(coordinates[candidates[:, 0]] - coordinates[candidates[:, 1]], axis=1)
    bonds: list[list[int]] = []
    bonded: set[int] = set()
    for pair in candidates[np.abs(distances - _TYPICAL_DISULFIDE_DISTANCE).argsort()].tolist():
        if bonded.isdisjoint(pair):
            bonds.append(pair)
            bonded.update(pair)
    return np.array(sorted(bonds), np.int64).reshape(-1, 2)


def find_egf_spans(bonds: Ints, max_length: int) -> Ints:
    """Return the first and last cysteine of each EGF-like domain, as rows, from the sorted disulfide `bonds`.

    Its cysteines pair as 1-3, 2-4 and 5-6, and a laminin repeat's also as 7-8, within `max_length` residues.
    """
    pairs, spans = bonds.tolist(), []
    crossing = {index for index, (bond, following) in enumerate(pairwise(pairs)) if following[0] < bond[1]}
    for index in sorted(crossing):
        (first, third), (_, fourth) = pairs[index : index + 2]
        end = fourth
        for later_index, (start, partner) in enumerate(pairs[index + 2 : index + 4], index + 2):
            is_adjacent = 0 < start - end <= _MAX_EGF_CYSTEINE_SPACING
            if not is_adjacent or later_index in crossing or partner - first >= max_length:
                break
            end = partner
        if third < fourth < end:
            spans.append((first, end))
    return np.array(spans, np.int64).reshape(-1, 2)


def subsample_positions(positions: Ints) -> Ints:
    """Return up to 32 evenly spaced `positions`, which are enough to estimate a mean."""
    return positions[:: len(positions) // _SAMPLE_SIZE + 1]
