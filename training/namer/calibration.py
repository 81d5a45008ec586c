"""Fits a search's settings on validation domains: its weights, and its thresholds for a superfamily and a topology."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from foldcut.annotate.superfamily.cath import get_topology
from foldcut.annotate.superfamily.homologs import HomologIndex
from foldcut.annotate.superfamily.library import ReferenceLibrary
from foldcut.annotate.superfamily.search import (
    EmbeddedDomain,
    SearchSettings,
    align_shortlist,
    build_topology_features,
    compute_probabilities,
    find_best_hits,
    find_shortlists,
    select_contenders,
)
from foldcut.core.arrays import Bools, Floats, Ints
from foldcut.io.tsv import read_rows

# Both are above what is promised for new domains (0.95 and 0.85), to allow for sampling error.
PRECISION, TOPOLOGY_PRECISION = 0.96, 0.9
_WEIGHT_DECAY = 0.002
_MIN_THRESHOLD = 0.5


def calibrate_search(
    settings: SearchSettings,
    outputs: Sequence[EmbeddedDomain],
    expected: Sequence[str],
    library: ReferenceLibrary,
    threshold: float | None = None,
    set_sizes: Sequence[int] = (),
) -> tuple[SearchSettings, dict[str, float]]:
    """Return `settings` with fitted weights and thresholds, and the validation scores.

    Args:
        settings: The alignment's parameters, which are kept.
        outputs: Each validation domain's residue states and embedding.
        expected: Each validation domain's superfamily.
        library: The reference library, which must not hold the validation domains; see `remove_near_test`.
        threshold: The minimum probability of a reported superfamily. By default, the lowest that gives PRECISION.
        set_sizes: The sizes of the consecutive sets of validation domains, each of which must reach PRECISION. Easy
            sets would otherwise hide the errors on remote homologs. By default they are one set.
    """
    labels = np.array([superfamily.encode() for superfamily in expected])
    settings = _fit_rankings(replace(settings, stages=len(library.codebooks)), outputs, labels, library)
    hits = list(find_best_hits(outputs, library, replace(settings, topology_weights=())))
    probabilities = np.array([hit.probability for hit in hits])
    is_correct = np.array([hit.superfamily for hit in hits]) == np.array(expected)
    threshold = threshold or _select_threshold(probabilities, is_correct, PRECISION, set_sizes)
    is_named = probabilities >= threshold

    sums = [hit.topology_probability for hit in hits]
    features = [build_topology_features(total, len(states)) for total, (states, _) in zip(sums, outputs, strict=True)]
    has_topology = np.array([hit.topology == get_topology(code) for hit, code in zip(hits, expected, strict=True)])
    # A topology's probability decides nothing for a domain that has a superfamily, and those would dominate the fit.
    fitted_indices = np.flatnonzero(~is_named | is_named.all())
    topology_weights = _fit_weights(
        [features[index] for index in fitted_indices], list(has_topology[fitted_indices, None])
    )
    topology_probabilities = np.maximum(sums, [compute_probabilities(row, topology_weights)[0] for row in features])
    topology_threshold = _select_threshold(
        topology_probabilities[~is_named], has_topology[~is_named], TOPOLOGY_PRECISION
    )
    is_topology_only = ~is_named & (topology_probabilities >= topology_threshold)

    known_count = max(int(np.isin(labels, library.superfamilies).sum()), 1)
    scores = {
        "superfamily": is_correct.sum() / known_count,
        "recall": is_correct[is_named].sum() / known_count,
        "precision": is_correct[is_named].sum() / max(int(is_named.sum()), 1),
        "topology_only": is_topology_only.mean(),
        "topology_precision": has_topology[is_topology_only].sum() / max(int(is_topology_only.sum()), 1),
    }
    fitted = replace(
        settings, threshold=threshold, topology_weights=topology_weights, topology_threshold=topology_threshold
    )
    return fitted, {name: float(value) for name, value in scores.items()}


def fit_homolog_probability(
    settings: SearchSettings,
    outputs: Sequence[EmbeddedDomain],
    domains: Sequence[tuple[str, str]],
    library: ReferenceLibrary,
) -> float:
    """Return how often a close homolog in `library` is correct, where the search under `settings` names nothing.

    `outputs` are the network's for the validation `domains`, each of which is a sequence and its superfamily. Those
    that are in the library themselves do not count.
    """
    if library.sequences is None:
        return 0.0
    index, hits = HomologIndex(library), find_best_hits(outputs, library, settings)
    library_sequences = library.sequences.tobytes().decode()
    is_correct = [
        homolog.superfamily == superfamily
        for (sequence, superfamily), hit in zip(domains, hits, strict=True)
        if hit.probability < settings.threshold
        and sequence not in library_sequences
        and (homolog := index.find_hit(sequence, settings))
    ]
    return round((sum(is_correct) + 1) / (len(is_correct) + 2), 3)  # Laplace's rule, since there are few


def remove_near_test(library: ReferenceLibrary, table: Path) -> ReferenceLibrary:
    """Return `library` without the domains that have `near_test` 1 in `table`: the relatives of held-out domains."""
    ids = [row["id"].encode() for row in read_rows(table, ("id",)) if row.get("near_test", "0") != "0"]
    return library.select_domains(~np.isin(library.ids, np.array(ids, np.bytes_)))


def _fit_rankings(
    settings: SearchSettings, outputs: Sequence[EmbeddedDomain], labels: NDArray[np.bytes_], library: ReferenceLibrary
) -> SearchSettings:
    """Fit the ranking by embeddings, and then the ranking by alignment of the candidates that the first one keeps."""
    shortlists = list(find_shortlists(outputs, library, settings))
    correct_masks = [
        library.superfamilies[[members[0] for members in shortlist.members]] == label
        for shortlist, label in zip(shortlists, labels, strict=True)
    ]
    embedding_weights = _fit_weights([shortlist.features for shortlist in shortlists], correct_masks)
    features, kept_correct_masks = [], []
    for (states, _), shortlist, correct_mask in zip(outputs, shortlists, correct_masks, strict=True):
        keep_mask = select_contenders(compute_probabilities(shortlist.features, embedding_weights))
        features.append(align_shortlist(states, shortlist, keep_mask, library, settings).features)
        kept_correct_masks.append(correct_mask[keep_mask])
    return replace(settings, embedding_weights=embedding_weights, weights=_fit_weights(features, kept_correct_masks))


def _fit_weights(features: Sequence[Floats], correct_masks: Sequence[Bools]) -> tuple[float, ...]:
    """Fit the softmax by maximum likelihood. A query with no correct candidate is an example of "none of these"."""
    counts = np.array([len(query_features) for query_features in features])
    rows, starts = np.concatenate(features), np.cumsum(counts) - counts
    correct_sum = rows[np.concatenate(correct_masks)].sum(0)

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        logits = rows @ weights
        normalisers = np.logaddexp(np.logaddexp.reduceat(logits, starts), 0)
        loss = normalisers.sum() - correct_sum @ weights + _WEIGHT_DECAY * weights @ weights
        gradient = np.exp(logits - np.repeat(normalisers, counts)) @ rows - correct_sum + 2 * _WEIGHT_DECAY * weights
        return float(loss), gradient

    initial: Floats = np.zeros(len(correct_sum))
    return tuple(minimize(compute_loss, initial, jac=True).x.round(4).tolist())


def _select_threshold(
    probabilities: Floats, is_correct: Bools, precision: float, set_sizes: Sequence[int] = ()
) -> float:
    """Return the lowest threshold that gives `precision`: as predicted overall, and as measured in each set."""

    def find_lowest(rows: Ints, outcomes: Floats | Bools) -> float:
        order = rows[np.argsort(-probabilities[rows])]
        is_precise = outcomes[order].cumsum() >= precision * np.arange(1, len(order) + 1)
        return round(float(probabilities[order][is_precise].min(initial=1.0)), 3)

    rows = np.arange(len(probabilities))
    sets = filter(len, np.split(rows, np.cumsum(set_sizes, dtype=int)[:-1]))
    return max(_MIN_THRESHOLD, find_lowest(rows, probabilities), *(find_lowest(part, is_correct) for part in sets))
