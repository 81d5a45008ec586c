"""Pairs of homologous domains aligned by TM-align, which are the training targets for the residue states."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import track

from foldcut.core.arrays import Ints

from ..dataset import Example

_MIN_TM_SCORE = 0.4
_MAX_MATCH_DISTANCE = 4.5  # angstroms, after superposition
_MAX_DOMAIN_LENGTH = 420


class Homolog(NamedTuple):
    """Another domain of a domain's superfamily."""

    domain: int
    """The homolog's index among the training domains."""
    matches: Ints
    """For each residue of the domain, the index of the aligned residue in the homolog, or -1."""


def align_homologs(domains: Sequence[Example], homologs_per_cluster: int, seed: int) -> dict[str, Ints]:
    """Return the residue matches of homologous pairs of `domains`, keyed by the two ids joined with a space.

    Each cluster is paired with up to `homologs_per_cluster` other clusters of its superfamily, sampled with `seed`.
    """
    rng = np.random.default_rng(seed)
    families: dict[str, dict[str, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for domain in domains:
        if len(domain.sequence) <= _MAX_DOMAIN_LENGTH:
            families[domain.superfamilies][domain.cluster].append(domain)
    pairs = []
    for family in families.values():
        clusters = list(family.values())
        for index, cluster in enumerate(clusters):
            others = rng.permutation(np.delete(np.arange(len(clusters)), index))
            for other in (clusters[number] for number in others[:homologs_per_cluster]):
                pairs.append((cluster[rng.integers(len(cluster))], other[rng.integers(len(other))]))
    aligned = ((first, second, _align_residues(first, second)) for first, second in track(pairs, "Aligning"))
    return {f"{first.id} {second.id}": matches for first, second, matches in aligned if matches.max() >= 0}


def load_homologs(path: Path, domains: Sequence[Example]) -> dict[int, list[Homolog]]:
    """Return the homologs in the file at `path`, in both directions, keyed by index in `domains`."""
    index_by_id = {domain.id: index for index, domain in enumerate(domains)}
    homologs = defaultdict(list)
    with np.load(path) as stored:
        for ids, matches in stored.items():
            first, second = (index_by_id.get(id) for id in ids.split(" "))
            if first is not None and second is not None:
                reverse = np.full(len(domains[second].sequence), -1, np.int16)
                reverse[matches[matches >= 0]] = (matches >= 0).nonzero()[0]
                homologs[first].append(Homolog(second, matches))
                homologs[second].append(Homolog(first, reverse))
    return dict(homologs)


def _align_residues(first: Example, second: Example) -> Ints:
    from tmtools import tm_align

    moving, fixed = (np.asarray(domain.coordinates, np.float64) for domain in (first, second))
    aligned = tm_align(moving, fixed, first.sequence, second.sequence)
    matches = np.full(len(moving), -1, np.int16)
    if max(aligned.tm_norm_chain1, aligned.tm_norm_chain2) >= _MIN_TM_SCORE:
        has_residue = np.array([list(aligned.seqxA), list(aligned.seqyA)]) != "-"
        moving_indices, fixed_indices = (has_residue.cumsum(1) - 1)[:, has_residue.all(0)]
        is_close = (
            np.linalg.norm(moving[moving_indices] @ aligned.u.T + aligned.t - fixed[fixed_indices], axis=1)
            < _MAX_MATCH_DISTANCE
        )
        matches[moving_indices[is_close]] = fixed_indices[is_close]
    return matches
