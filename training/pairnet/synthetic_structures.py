"""Synthetic structures: joined chains, tandem arrays of small domains, and non-domain helices and coils.

CATH's chains are compact and rarely hold more than three domains. Predicted structures are long, with repeats, linkers,
tails and lone helices that no crystal shows, so those are added here.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from foldcut.core.arrays import Floats, Ints, find_pairs_within, find_true_runs
from foldcut.core.chopping import group_segments_by_label
from foldcut.core.contacts import MIN_SEQUENCE_SEPARATION, find_disulfide_bonds

from ..dataset import Example
from .augment import MAX_TRAINING_LENGTH, sample_augmented_positions

_BOND_LENGTH = 3.8  # angstroms between neighbouring C-alphas
_CLASH_DISTANCE, _CONTACT_DISTANCE = 4.2, 8.5
_LAST_TURN_LENGTH = 4  # residues past the last packed one, as after a zinc finger's helix
_POSE_COUNT = 16
_MAX_SHORT_LINKER_LENGTH = 8
_MAX_DISORDER_PLDDT, _MIN_COIL_LENGTH = 55, 20
_TANDEM_DOMAIN_LENGTHS = range(22, 111)
_MIN_BONDED_LENGTH, _BONDED_WEIGHT = 36, 6
_HELIX_RISE, _HELIX_RADIUS, _HELIX_TURN = 1.5, 2.3, np.radians(100)

_TANDEM_FRACTION, _NON_DOMAIN_FRACTION = 0.18, 0.02
_TAIL_PROBABILITY, _TAG_PROBABILITY = 0.06, 0.05  # at each terminus; a tag is a short coil, such as a His-tag
_MAX_STRETCH, _MAX_NOISE = 0.04, 0.4  # a fraction, and angstroms


class Trace(NamedTuple):
    """C-alphas (L x 3) and their labels."""

    coordinates: Floats
    labels: Ints

    @classmethod
    def from_example(cls, example: Example) -> Trace:
        """Return the trace of `example`, which must have coordinates."""
        assert example.coordinates is not None
        return cls(example.coordinates, example.labels)

    @classmethod
    def from_coordinates(cls, coordinates: Floats) -> Trace:
        """Return `coordinates` with no domain, as for a coil or a lone helix."""
        return cls(coordinates, np.zeros(len(coordinates), np.int64))

    def select_residues(self, positions: Ints | slice) -> Trace:
        """Return the residues at `positions`."""
        return Trace(self.coordinates[positions], self.labels[positions])


class StructureAugmenter:
    """Takes chains and small domains from `chains`, and coils from the disorder of `predicted_structures`."""

    def __init__(self, chains: Sequence[Example], predicted_structures: Sequence[Example]) -> None:
        self.chains = chains
        self.coils = _find_disordered_regions(predicted_structures)
        self.families, self.family_weights = _group_small_domains(chains)

    def augment(self, example: Example, rng: np.random.Generator) -> Trace:
        """Return a structure sampled with `rng`, which is most often made from `example`."""
        kind, trimmed = rng.random(), _trim_trace(Trace.from_example(example), rng)
        if kind < _NON_DOMAIN_FRACTION:
            trace = self._sample_non_domain(rng)
        elif kind < _NON_DOMAIN_FRACTION + _TANDEM_FRACTION and self.families:
            trace = self._append_chains(self._sample_tandem_array(rng), rng)
        else:
            trace = self._append_chains(trimmed, rng)
        for _ in range(2):
            if rng.random() < _TAIL_PROBABILITY:
                trace = self._append_tail(trace, self._sample_non_domain(rng), rng)
            elif self.coils and rng.random() < _TAG_PROBABILITY:
                trace = self._append_tail(trace, self._sample_coil(int(rng.integers(3, 20)), rng), rng)
            trace = trace.select_residues(slice(None, None, -1))
        return trace

    def _append_chains(self, trace: Trace, rng: np.random.Generator) -> Trace:
        probability = 0.1
        while rng.random() < probability:
            if self.families and rng.random() < 0.25:
                other = _sample_domain(self._sample_family(rng), rng)
            else:
                other = _trim_trace(Trace.from_example(self.chains[int(rng.integers(len(self.chains)))]), rng)
            if len(trace.labels) + len(other.labels) > MAX_TRAINING_LENGTH:
                break
            trace, probability = self._link_traces(trace, other, rng, linker_probability=0.6), 0.5
        return trace

    def _sample_tandem_array(self, rng: np.random.Generator) -> Trace:
        """Return two to seven domains of one superfamily."""
        family = self._sample_family(rng)
        trace, linker_probability = _sample_domain(family, rng), rng.choice([0, 0.3])
        for _ in range(rng.integers(1, 7)):
            if len(trace.labels) < MAX_TRAINING_LENGTH * 2 // 3:
                trace = self._link_traces(
                    trace, _sample_domain(family, rng), rng, linker_probability, compact=rng.random() < 0.5
                )
        return trace

    def _sample_family(self, rng: np.random.Generator) -> list[Floats]:
        return self.families[rng.choice(len(self.families), p=self.family_weights)]

    def _link_traces(
        self, first: Trace, second: Trace, rng: np.random.Generator, linker_probability: float, compact: bool = True
    ) -> Trace:
        if not self.coils or rng.random() >= linker_probability:
            return _join_traces(first, second, rng, compact=compact)
        extended = self._append_tail(first, self._sample_coil(int(rng.integers(3, 25)), rng), rng)
        trace = _join_traces(extended, second, rng, compact=compact)
        if rng.random() < 0.3:  # as if the pLDDT mask had removed the linker
            return trace.select_residues(np.r_[: len(first.labels), len(extended.labels) : len(trace.labels)])
        return trace

    def _sample_non_domain(self, rng: np.random.Generator) -> Trace:
        """Return a coil, a helix, or helices with a coil between them."""
        kind = rng.random() if self.coils else 1.0
        if kind < 0.45:
            return self._sample_coil(int(rng.integers(20, 120)), rng)
        helix = _sample_helix(int(rng.integers(22, 110)), rng)
        if kind < 0.7:
            return self._append_tail(self._sample_coil(int(rng.integers(4, 30)), rng), helix, rng)
        return helix

    def _sample_coil(self, length: int, rng: np.random.Generator) -> Trace:
        coil = self.coils[int(rng.integers(len(self.coils)))]
        start = rng.integers(max(len(coil) - length, 0) + 1)
        return Trace.from_coordinates(coil[start : start + length])

    def _append_tail(self, trace: Trace, tail: Trace, rng: np.random.Generator) -> Trace:
        """Append `tail`. As in CATH, a short tail or linker belongs to the preceding domain."""
        joined, end = _join_traces(trace, tail, rng, compact=False), len(trace.labels)
        joined.labels[end : end + (_MAX_SHORT_LINKER_LENGTH if len(tail.labels) <= _MAX_SHORT_LINKER_LENGTH else 2)] = (
            trace.labels[-1]
        )
        return joined


def perturb_coordinates(coordinates: Floats, rng: np.random.Generator) -> Floats:
    """Return `coordinates` (L x 3) stretched by a few percent along random axes, with noise from `rng`."""
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    stretched = coordinates @ axes * rng.uniform(1 - _MAX_STRETCH, 1 + _MAX_STRETCH, 3)
    return np.asarray(stretched + rng.normal(0, rng.uniform(0, _MAX_NOISE), stretched.shape))


def _trim_trace(trace: Trace, rng: np.random.Generator) -> Trace:
    return trace.select_residues(sample_augmented_positions(trace.labels, rng))


def _sample_domain(family: Sequence[Floats], rng: np.random.Generator) -> Trace:
    coordinates = family[int(rng.integers(len(family)))]
    return Trace(coordinates, np.ones(len(coordinates), np.int64))


def _sample_helix(length: int, rng: np.random.Generator) -> Trace:
    """Return an ideal alpha helix that curves gently, and perhaps has a kink."""
    angles = _HELIX_TURN * np.arange(length)
    coordinates = np.stack([_HELIX_RADIUS * np.cos(angles), _HELIX_RADIUS * np.sin(angles), np.zeros(length)], 1)
    bends = np.full(length, rng.uniform(0, 0.012))  # radians per residue
    bends[rng.integers(length)] += rng.choice([0, 1.2]) * rng.random()
    turns = Rotation.from_rotvec(bends.cumsum()[:, None] * [1.0, 0.0, 0.0])
    axis = turns.apply([0, 0, _HELIX_RISE]).cumsum(0)
    return Trace.from_coordinates(axis + turns.apply(coordinates))


def _join_traces(first: Trace, second: Trace, rng: np.random.Generator, *, compact: bool) -> Trace:
    """Continue one chain with another, in the closest or the loosest of a few poses that do not clash."""
    outward = first.coordinates[-1] - first.coordinates.mean(0) + 1e-3
    anchor = first.coordinates[-1] + _BOND_LENGTH * outward / np.linalg.norm(outward)
    poses = (second.coordinates - second.coordinates[0]) @ Rotation.random(_POSE_COUNT, rng=rng).as_matrix() + anchor
    best, best_score = None, -np.inf
    for pose in poses:
        distances = cdist(first.coordinates[:-2], pose[2:], "sqeuclidean")
        score = int((distances < 100).sum()) * (1 if compact else -1)
        if (distances < _CLASH_DISTANCE**2).sum() <= 2 and score > best_score:
            best, best_score = pose, score
    if best is None:
        return Trace(first.coordinates, first.labels.copy())
    labels = np.where(second.labels > 0, second.labels + first.labels.max(), 0)
    return Trace(np.concatenate([first.coordinates, best]), np.concatenate([first.labels, labels]))


def _find_disordered_regions(structures: Sequence[Example]) -> list[Floats]:
    return [
        structure.coordinates[start:end]
        for structure in structures
        if structure.coordinates is not None and structure.plddt is not None
        for start, end in find_true_runs(structure.plddt < _MAX_DISORDER_PLDDT)
        if end - start >= _MIN_COIL_LENGTH
    ]


def _trim_tails(coordinates: Floats) -> Floats:
    """Remove the tails of a domain that was solved alone, which would keep it too far from its neighbours."""
    rows, columns = find_pairs_within(coordinates, coordinates, _CONTACT_DISTANCE).nonzero()
    packed = rows[np.abs(rows - columns) >= MIN_SEQUENCE_SEPARATION]
    return coordinates[max(packed.min() - 1, 0) : packed.max() + _LAST_TURN_LENGTH] if len(packed) else coordinates[:0]


def _group_small_domains(chains: Sequence[Example]) -> tuple[list[list[Floats]], Floats]:
    """Return the continuous small domains by superfamily, or by cluster, and each group's sampling probability."""
    families: dict[tuple[str, bool], list[Floats]] = defaultdict(list)
    for chain in chains:
        for label, segments in group_segments_by_label(chain.labels).items():
            (start, end), *others = segments
            if not others and end - start in _TANDEM_DOMAIN_LENGTHS:
                coordinates = Trace.from_example(chain).coordinates[start:end]
                core = _trim_tails(coordinates)
                bond_count = len(find_disulfide_bonds(chain.sequence[start:end], coordinates))
                # Shorter ones are toxins, hormones and fragments, which resemble half of a laminin repeat.
                min_length = _MIN_BONDED_LENGTH if bond_count else 0
                if len(core) in _TANDEM_DOMAIN_LENGTHS and len(core) >= min_length:
                    families[chain.get_superfamily(label) or chain.cluster, bond_count >= 3].append(core)
    # The smallest domains, and those with several disulfide bonds, are rare in CATH and common in tandem arrays.
    weights = np.array(
        [
            len(family) ** 0.75 / np.median(list(map(len, family))) ** 1.5 * (_BONDED_WEIGHT if is_bonded else 1)
            for (_, is_bonded), family in families.items()
        ]
    )
    return list(families.values()), weights / weights.sum()
