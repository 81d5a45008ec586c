"""Searches a reference library for each domain's superfamily and topology, with calibrated probabilities.

The superfamilies of the nearest embeddings compete in a softmax, with each other and with "none of these", since many
domains have no homolog in a library. The softmax is applied first to the embeddings alone. Only if that leaves doubt
are the remaining candidates aligned to the query, and ranked again.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, compress
from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints

from .alignment import compute_alignment_scores
from .cath import get_topology
from .library import ReferenceLibrary

type EmbeddedDomain = tuple[Floats, Floats]
"""A network's output for one domain: its residue states (L x 32) and its embedding (128)."""

_QUERIES_PER_BATCH = 64  # their cosines take 9 MB with the shipped library
_NEIGHBOUR_COUNT = 160
_TYPICAL_LENGTH = 130
_BACKGROUND_RANK = 3
_MIN_BACKGROUND = 0.5  # so that the lack of competitors in a small library does not inflate a hit
# On validation domains, these two limits skip four fifths of the alignment work and leave the accuracy unchanged.
_DECISIVE_PROBABILITY = 0.98
_MIN_RELATIVE_PROBABILITY = 0.02


@dataclass(frozen=True)
class SearchSettings:
    """Fitted on validation domains, and stored in the network's model card."""

    shift: float = 0.25
    gap: float = 0.1
    aligned: int = 24
    """The most library domains in a shortlist."""
    aligned_a_family: int = 3
    """The most from one superfamily, so that a large superfamily cannot crowd out the rest."""
    stages: int = 6
    """The most quantisation stages that are decoded, since the weights depend on the states' precision."""
    embedding_weights: Sequence[float] = ()
    """Of `Shortlist.features`. Without them, the whole shortlist is aligned."""
    weights: Sequence[float] = ()
    """Of `Candidates.features`."""
    topology_weights: Sequence[float] = ()
    """Of `build_topology_features`. Without them, a topology's probability is the sum of its superfamilies'."""
    threshold: float = 1.0
    """The lowest probability at which a superfamily is reported."""
    topology_threshold: float = 0.9
    """The lowest at which a topology is reported without a superfamily."""
    min_homolog_score: float = 1.2
    """A close homolog's BLOSUM62 score for each residue, which about 30% identity gives."""
    homolog_probability: float = 0.0
    """That a close homolog's superfamily is correct where the network's hit is under `threshold`. 0 disables them."""


class Shortlist(NamedTuple):
    """The C superfamilies of a query's nearest embeddings, most similar first."""

    members: list[list[int]]
    """The library indices of each superfamily's nearest domains, most similar first."""
    cosines: list[list[float]]
    features: Floats
    """C x 4: constant, log query length, best cosine, and background (the third superfamily's best cosine)."""


class Candidates(NamedTuple):
    """The superfamilies of a shortlist that were aligned to the query."""

    members: Ints
    """The library index of each superfamily's best-aligned domain."""
    features: Floats
    """C x 10."""


class SuperfamilyHit(NamedTuple):
    """The likeliest superfamily and topology, whatever their probabilities."""

    superfamily: str
    probability: float
    nearest: str
    """The id of the superfamily's library domain that is most like the query."""
    topology: str | None
    """None unless the library is labelled with CATH codes."""
    topology_probability: float


def find_best_hits(
    queries: Sequence[EmbeddedDomain], library: ReferenceLibrary, settings: SearchSettings
) -> Iterator[SuperfamilyHit]:
    """Yield the best hit in `library` for each of `queries`, under `settings`."""
    for (states, _), shortlist in zip(queries, find_shortlists(queries, library, settings), strict=True):
        probabilities = compute_probabilities(shortlist.features, settings.embedding_weights)
        keep_mask = select_contenders(probabilities)
        if probabilities.max() >= _DECISIVE_PROBABILITY:
            members: Ints = np.array([indices[0] for indices in compress(shortlist.members, keep_mask)])
            probabilities = probabilities[keep_mask]
        else:
            members, features = align_shortlist(states, shortlist, keep_mask, library, settings)
            probabilities = compute_probabilities(features, settings.weights)
        yield _build_hit(members, probabilities, len(states), library, settings)


def compute_probabilities(features: Floats, weights: Sequence[float]) -> Floats:
    """Return the softmax of `features` (C x F) times `weights`, with an implicit logit of 0 for "none of these".

    New features are only ever appended, so `weights` may cover only the leading columns.
    """
    logits = features[:, : len(weights)] @ np.array(weights)
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, initial=0)))


def select_contenders(probabilities: Floats) -> Bools:
    """Return which candidates have `probabilities` high enough that an alignment could make them the best."""
    return np.asarray(probabilities >= _MIN_RELATIVE_PROBABILITY * probabilities.max())


def find_shortlists(
    queries: Sequence[EmbeddedDomain], library: ReferenceLibrary, settings: SearchSettings
) -> Iterator[Shortlist]:
    """Yield the shortlist from `library` for each of `queries`, of the size in `settings`."""
    first_rank = max(len(library.ids) - _NEIGHBOUR_COUNT, 0)
    for batch in batched(queries, _QUERIES_PER_BATCH, strict=False):
        batch_cosines = library.compute_cosines(np.stack([embedding for _, embedding in batch]))
        for (states, _), cosines in zip(batch, batch_cosines, strict=True):
            # Partitioning values is several times faster than partitioning indices, and breaks ties in library order.
            nearest = np.flatnonzero(cosines >= np.partition(cosines, first_rank)[first_rank])
            nearest = nearest[np.argsort(-cosines[nearest], kind="stable")]
            members = _group_by_family(nearest, library, settings)
            member_cosines = [cosines[indices].tolist() for indices in members]
            competitor = member_cosines[_BACKGROUND_RANK - 1][0] if len(members) >= _BACKGROUND_RANK else 0.0
            log_length, background = math.log(len(states) / _TYPICAL_LENGTH), max(competitor, _MIN_BACKGROUND)
            features = np.array([(1.0, log_length, values[0], background) for values in member_cosines])
            yield Shortlist(members, member_cosines, features)


def align_shortlist(
    states: Floats, shortlist: Shortlist, keep_mask: Bools, library: ReferenceLibrary, settings: SearchSettings
) -> Candidates:
    """Align a query's `states` to the superfamilies in `keep_mask` of its `shortlist`, and return their features.

    `library` holds the targets, and `settings` the alignment's parameters.
    """
    groups = list(compress(shortlist.members, keep_mask))
    members, cosines = np.concatenate(groups), np.concatenate(list(compress(shortlist.cosines, keep_mask)))
    length, lengths = len(states), library.lengths[members]
    targets = library.decode_states(members, settings.stages)
    scores = compute_alignment_scores(states, targets, lengths, settings.shift, settings.gap)
    residue_scores = scores / np.sqrt(length * lengths)

    counts = np.array([len(group) for group in groups])
    starts = np.cumsum(counts) - counts
    order = np.lexsort((-residue_scores * (length * lengths) ** 0.2, np.repeat(starts, counts)))
    best, second = order[starts], order[starts + (counts > 1)]
    constant, log_length, best_cosine, background = shortlist.features[keep_mask].T
    columns = (
        *(constant, log_length, cosines[best], best_cosine),
        np.log1p(scores[best]),
        np.sqrt(residue_scores[best]),
        np.sqrt(scores[best] / np.maximum(length, lengths[best])),
        np.sqrt(residue_scores[second]),
        np.log(counts),
        background,
    )
    return Candidates(members[best], np.column_stack(columns))


def build_topology_features(summed_probability: float, length: int) -> Floats:
    """Return the features (1 x 4) of a topology, from its superfamilies' `summed_probability` and the query's `length`.

    The sum itself is too low, since the query may be of a superfamily of that topology that the library lacks.
    """
    margins = summed_probability + 1e-3, 1 - summed_probability + 1e-3
    return np.array([[1.0, *map(math.log, (length / _TYPICAL_LENGTH, *margins))]])


def _group_by_family(nearest: Ints, library: ReferenceLibrary, settings: SearchSettings) -> list[list[int]]:
    groups: dict[int, list[int]] = defaultdict(list)
    member_count = 0
    for index, family in zip(nearest.tolist(), library.family_indices[nearest].tolist(), strict=True):
        if len(groups[family]) < settings.aligned_a_family:
            groups[family].append(index)
            if (member_count := member_count + 1) == settings.aligned:
                break
    return list(groups.values())


def _build_hit(
    members: Ints, probabilities: Floats, length: int, library: ReferenceLibrary, settings: SearchSettings
) -> SuperfamilyHit:
    superfamilies = [label.decode() for label in library.superfamilies[members].tolist()]
    sums: dict[str | None, float] = defaultdict(float)
    for superfamily, probability in zip(superfamilies, probabilities.tolist(), strict=True):
        sums[get_topology(superfamily)] += probability
    topology, topology_probability = max(sums.items(), key=lambda item: item[1])
    if settings.topology_weights:
        features = build_topology_features(topology_probability, length)
        topology_probability = max(topology_probability, *compute_probabilities(features, settings.topology_weights))
    best = int(probabilities.argmax())
    nearest = library.ids[members[best]].decode()
    return SuperfamilyHit(
        superfamilies[best], float(probabilities[best]), nearest, topology, float(topology_probability)
    )
