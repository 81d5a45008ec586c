"""Clusters domains into families: embeddings propose neighbours, and an alignment confirms each merge.

The thresholds were chosen on the CATH S40 domains of superfamilies with one or two clusters in the training set.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from foldcut.core.arrays import Floats, Ints
from foldcut.core.records import DOMAIN_FIELDS, Record
from foldcut.core.result import Result
from foldcut.errors import SetupError

from .superfamily.alignment import compute_alignment_scores
from .superfamily.classifier import STATE_SCALE

CLUSTER_FIELDS = (*DOMAIN_FIELDS, "cluster", "representative")
MAX_DOMAIN_COUNT = 200_000
"""The neighbour search is quadratic, and each domain keeps about 8 KB in memory."""

_NEIGHBOUR_COUNT = 10
_MIN_MEAN_COSINE = 0.55
_SHIFT, _GAP = 0.25, 0.1
_SCORE_FACTOR, _LENGTH_EXPONENT = 2.1, 0.7
# Identical domains score 0.75 per residue, so short ones such as zinc fingers need a lower limit to merge at all.
_CLOSE_COSINE, _CLOSE_SCORE_PER_RESIDUE = 0.8, 0.5
_IDENTICAL_COSINE = 0.99  # copies of one domain, which need no alignment
_ROUND_COUNT = 3
_ROWS_PER_BLOCK = 256


def cluster_results(results: Iterable[Result]) -> list[Record]:
    """Return the domain table's rows for the annotated `results`, each with its `cluster` and `representative`.

    Raises:
        SetupError: As soon as the results hold more than MAX_DOMAIN_COUNT domains.
    """
    records, embeddings, states = [], [], []
    for result in results:
        records += result.domain_rows()
        if len(records) > MAX_DOMAIN_COUNT:
            raise SetupError(
                f"the inputs have over {MAX_DOMAIN_COUNT:,} domains, the limit for clustering; "
                "split them, or raise min_confidence or min_plddt"
            )
        for domain in result.domains:
            assert domain.embedding is not None and domain.residue_states is not None
            embeddings.append(domain.embedding)
            states.append(domain.residue_states)
    for number, members in enumerate(find_clusters(np.array(embeddings), states), 1):
        for index in members:
            records[index] |= {"cluster": number, "representative": records[members[0]]["domain_id"]}
    return records


def find_clusters(embeddings: Floats, states: Sequence[Ints]) -> list[list[int]]:
    """Return the indices of each cluster's domains: the largest cluster first, and its most central member first.

    Args:
        embeddings: The domains' unit vectors (N x 128).
        states: Each domain's `residue_states`.
    """
    clusters, embedding_sums = DisjointSet(range(len(embeddings))), embeddings.copy()
    ranked_clusters = [[index] for index in range(len(embeddings))]
    rejected_pairs: set[tuple[int, int]] = set()
    # Many near-identical domains fill each other's neighbour lists, so later rounds compare only representatives.
    for _ in range(_ROUND_COUNT):
        for pair in _iter_neighbour_pairs(embeddings, np.array(sorted(members[0] for members in ranked_clusters))):
            first, second = (clusters[index] for index in pair)
            if first == second or pair in rejected_pairs:
                continue
            # Average linkage, so that one intermediate domain cannot chain two families together.
            pair_count = clusters.subset_size(first) * clusters.subset_size(second)
            if embedding_sums[first] @ embedding_sums[second] < _MIN_MEAN_COSINE * pair_count:
                continue
            if _is_confirmed_by_alignment(states[pair[0]], states[pair[1]], embeddings[pair[0]] @ embeddings[pair[1]]):
                clusters.merge(first, second)
                embedding_sums[clusters[first]] = embedding_sums[first] + embedding_sums[second]
            else:
                rejected_pairs.add(pair)
        ranked_clusters = [_rank_by_centrality(sorted(members), embeddings) for members in clusters.subsets()]
    return sorted(ranked_clusters, key=lambda members: (-len(members), min(members)))


def _iter_neighbour_pairs(embeddings: Floats, indices: Ints) -> Iterator[tuple[int, int]]:
    """Yield each pair of `indices` in which one is among the other's nearest, by descending cosine."""
    cosine_by_pair: dict[tuple[int, int], float] = {}
    vectors = embeddings[indices] if len(indices) else embeddings
    for start in range(0, len(indices), _ROWS_PER_BLOCK):
        for row, cosines in enumerate(vectors[start : start + _ROWS_PER_BLOCK] @ vectors.T, start):
            cosines[row] = -1
            columns = np.flatnonzero(cosines >= _MIN_MEAN_COSINE)
            if len(columns) > _NEIGHBOUR_COUNT:
                columns = columns[np.argpartition(cosines[columns], -_NEIGHBOUR_COUNT)[-_NEIGHBOUR_COUNT:]]
            index = int(indices[row])
            for other, cosine in zip(indices[columns].tolist(), cosines[columns].tolist(), strict=True):
                cosine_by_pair[min(index, other), max(index, other)] = cosine
    return iter(sorted(cosine_by_pair, key=cosine_by_pair.__getitem__, reverse=True))


def _is_confirmed_by_alignment(first: Ints, second: Ints, cosine: float) -> bool:
    """Subtract the score against the reversed target, which is high for featureless domains such as long helices."""
    if cosine >= _IDENTICAL_COSINE:
        return True
    query, target = sorted((first, second), key=len)  # the cost is mostly per query residue
    scale = np.float32(1 / STATE_SCALE)
    targets = np.concatenate([target[:1], target, target[:1], target[::-1]]) * scale
    forward, reverse = compute_alignment_scores(query * scale, targets, np.full(2, len(target)), _SHIFT, _GAP)
    length = (len(query) * len(target)) ** 0.5
    min_score = _SCORE_FACTOR * length**_LENGTH_EXPONENT
    if cosine >= _CLOSE_COSINE:
        min_score = min(min_score, _CLOSE_SCORE_PER_RESIDUE * length)
    return bool(forward - reverse >= min_score)


def _rank_by_centrality(members: list[int], embeddings: Floats) -> list[int]:
    vectors = embeddings[members]
    # Rounding makes ties, as between the two members of a pair, go to the earlier domain.
    centralities = (vectors @ vectors.mean(0)).round(4)
    return [members[rank] for rank in np.argsort(-centralities, kind="stable")]
