"""Decodes the pair network's "same domain" map into domain labels.

Tokens of four residues are clustered by average linkage. A Viterbi pass then assigns each residue to a cluster or to
none, and each boundary moves to its most probable position nearby.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldcut.core.arrays import Floats, Ints, find_run_edges, logit, sigmoid
from foldcut.core.limits import MIN_DOMAIN_LENGTH

RESIDUES_PER_TOKEN = 4
_PRECLUSTER_PROBABILITY = 0.9
_MAX_BOUNDARY_SHIFT = 12  # residues


@dataclass(frozen=True)
class PairMaps:
    """The network's probabilities for a chain of L residues."""

    same: Floats
    """L x tokens: that a residue and a token share a domain, given that both are in one."""
    inside: Floats
    """L: that a residue is in a domain."""
    boundary: Floats
    """L: that a residue is within five of a boundary."""
    token_offset: int = 0
    """Residue `i` is in token `(i + token_offset) // 4`."""

    @cached_property
    def token_starts(self) -> Ints:
        """The first residue of each token."""
        return np.maximum(np.arange(-self.token_offset, len(self.inside), RESIDUES_PER_TOKEN), 0)

    @cached_property
    def token_weights(self) -> Floats:
        """The expected number of each token's residues that are in a domain."""
        return np.asarray(np.add.reduceat(self.inside, self.token_starts) + 1e-6)

    def remove_leading_padding(self, count: int) -> PairMaps:
        """Return these maps without their first `count` residues, which were padding."""
        token_count, token_offset = divmod(count, RESIDUES_PER_TOKEN)
        return PairMaps(self.same[count:, token_count:], self.inside[count:], self.boundary[count:], token_offset)


@dataclass(frozen=True)
class DecoderSettings:
    """Chosen on validation chains, and stored in the model card."""

    link: float = 0.5
    """Clusters merge while their mean "same domain" probability is above this."""
    inside: float = 0.5
    """A residue tends to no domain when its "in a domain" probability is below this."""
    min_domain: int = MIN_DOMAIN_LENGTH
    least_affinity: float = 0.1
    """A residue whose mean "same domain" probability with every cluster is under this tends to no domain."""
    switch_cost: float = 2.0
    """The Viterbi penalty for a change of label, in residues."""
    boundary_weight: float = 8.0
    """The weight of the boundary probability when a boundary's position is refined."""
    min_expected_iou: float = 0.0
    """One of several domains is dissolved if its expected IoU is under this, unless more domains are requested."""


def decode_labels(maps: PairMaps, settings: DecoderSettings, bias: float = 0.0) -> tuple[Ints, Floats]:
    """Decode `maps` with `settings`, after subtracting `bias` from the log-odds of "same domain".

    A positive `bias` gives more domains. Returns each residue's label (0 for no domain) and, for each label from 1,
    its expected IoU under the unbiased maps.
    """
    biased = replace(maps, same=sigmoid(logit(maps.same) - bias)) if bias else maps
    members = _cluster_tokens(biased, settings.link) * maps.token_weights
    sizes = members.sum(1)
    members = members[sizes >= min(settings.min_domain, sizes.max())]
    affinity = biased.same @ (members / members.sum(1, keepdims=True)).T

    while affinity.shape[1]:
        labels = _assign_residues(affinity, maps, settings, 0.0 if bias > 0 else settings.least_affinity)
        counts = np.bincount(labels, minlength=affinity.shape[1] + 1)[1:]
        dissolved_index = counts.argmin()
        if counts.min() >= settings.min_domain:
            expected_ious = _compute_expected_ious(labels, maps)
            if bias > 0 or len(counts) == 1 or expected_ious.min() >= settings.min_expected_iou:
                return labels, expected_ious
            dissolved_index = expected_ious.argmin()
        affinity = np.delete(affinity, dissolved_index, axis=1)
    return np.zeros(len(maps.inside), np.int64), np.zeros(0)


def _cluster_tokens(maps: PairMaps, link: float) -> Floats:
    """Cluster by average linkage, weighted by "in a domain". Returns a 0/1 matrix of clusters by tokens."""
    weights, token_count = maps.token_weights, len(maps.token_weights)
    if maps.same.min() > link:
        return np.ones((1, token_count), np.float32)
    weighted_rows = np.zeros((RESIDUES_PER_TOKEN * token_count, token_count), np.float32)
    np.multiply(maps.same, maps.inside[:, None], out=weighted_rows[maps.token_offset :][: len(maps.inside)])
    mean = weighted_rows.reshape(token_count, RESIDUES_PER_TOKEN, -1).sum(1) / weights[:, None]
    mean = (mean + mean.T) / 2

    # Consecutive tokens whose rows agree would merge first anyway. Starting from them leaves a dozen merges.
    clusters, first_token = [0], 0
    for token in range(1, token_count):
        if mean.item(first_token, token) < _PRECLUSTER_PROBABILITY:
            first_token = token
        clusters.append(clusters[-1] + (first_token == token))
    members = (np.arange(clusters[-1] + 1)[:, None] == clusters).astype(np.float32)

    weighted = members * weights
    sizes = weighted.sum(1)
    similarity = weighted @ mean @ weighted.T / np.outer(sizes, sizes)
    np.fill_diagonal(similarity, -np.inf)
    while True:
        target, source = divmod(int(similarity.argmax()), len(sizes))
        if similarity[target, source] <= link:
            return np.asarray(members[sizes > 0])
        fraction = min(max(sizes[target] / (sizes[target] + sizes[source]), 1e-6), 1 - 1e-6)  # 0 * inf is NaN
        similarity[target] = similarity[:, target] = fraction * similarity[target] + (1 - fraction) * similarity[source]
        similarity[source] = similarity[:, source] = -np.inf
        members[target] += members[source]
        sizes[target], sizes[source] = sizes[target] + sizes[source], 0


def _assign_residues(affinity: Floats, maps: PairMaps, settings: DecoderSettings, min_affinity: float) -> Ints:
    """Return each residue's label: 0, or 1 plus its column of `affinity` (L x clusters)."""
    length, cluster_count = affinity.shape
    gain = np.empty((length, cluster_count + 1))
    gain[:, 0] = 1 + 2 * (settings.inside - maps.inside)
    # Residues of a cluster too small to be a domain join their best cluster only if its affinity is high enough.
    max_affinity = affinity.max(1, keepdims=True)
    gain[:, 1:] = affinity / (max_affinity + 1e-9) - (max_affinity < min_affinity)
    totals = np.zeros((length + 1, cluster_count + 1))
    np.cumsum(gain, axis=0, out=totals[1:])

    # A path gains nothing by switching where the best label stays the same, so Viterbi steps over whole runs.
    edges = find_run_edges(gain.argmax(1))
    costs = settings.switch_cost * (1 - 0.5 * maps.boundary[edges[:-1]])
    path = _run_viterbi((totals[edges[1:]] - totals[edges[:-1]]).tolist(), costs.tolist())
    changes = [step for step in range(len(path)) if step == 0 or path[step] != path[step - 1]]
    labels, starts = [path[step] for step in changes], [*(edges[step] for step in changes), length]

    for index in range(1, len(labels)):
        before, after = labels[index - 1], labels[index]
        if before and after:
            low = max(starts[index - 1] + 1, starts[index] - _MAX_BOUNDARY_SHIFT)
            high = min(starts[index + 1], starts[index] + _MAX_BOUNDARY_SHIFT + 1)
            boundary = maps.boundary[low - 1 : high - 1] + maps.boundary[low:high]
            scores = totals[low:high, before] - totals[low:high, after] + settings.boundary_weight * boundary
            starts[index] = low + int(scores.argmax())
    return np.repeat(labels, np.diff(starts))


def _run_viterbi(gains: list[list[float]], switch_costs: list[float]) -> list[int]:
    """Return the states with the largest sum of `gains`, less `switch_costs` at each step that changes state."""
    history = [gains[0]]
    for gain, cost in zip(gains[1:], switch_costs[1:], strict=True):
        switched = max(history[-1]) - cost
        history.append([max(stayed, switched) + added for stayed, added in zip(history[-1], gain, strict=True)])
    path = [history[-1].index(max(history[-1]))]
    for scores, cost in zip(history[-2::-1], switch_costs[:0:-1], strict=True):
        best = max(scores)
        path.append(path[-1] if scores[path[-1]] >= best - cost else scores.index(best))
    return path[::-1]


def _compute_expected_ious(labels: Ints, maps: PairMaps) -> Floats:
    """Return each domain's expected IoU with the true domain of one of its residues."""
    members = (labels == np.arange(1, labels.max() + 1)[:, None]).astype(np.float32)
    weighted = members * maps.inside
    true_domain = weighted @ maps.same / (weighted.sum(1, keepdims=True) + 1e-6)
    intersection = (true_domain * np.add.reduceat(weighted, maps.token_starts, axis=1)).sum(1)
    return np.asarray(intersection / (members.sum(1) + true_domain @ maps.token_weights - intersection))
