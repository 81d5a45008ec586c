"""The hybrid method of Hua et al. 2014 (Scientific Reports 4:7476): two SVM stages, and K-means.

The first stage tells one domain from several, and the second two from more. Each is nine SVMs that
vote. Above two, modularity selects the number. docs/papers.md lists the deviations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, find_true_runs
from foldcut.core.chain import Chain
from foldcut.core.chopping import mark_boundary_residues, renumber_labels
from foldcut.core.config import RuntimeConfig
from foldcut.core.details import Details, sample_map_positions
from foldcut.core.domains import Segmentation
from foldcut.core.options import PredictionOptions
from foldcut.inference.cards import load_card
from foldcut.inference.sessions import open_session
from foldcut.methods.heuristics.cleanup import CleanupSettings, restore_masked_loops
from foldcut.methods.heuristics.plddt_mask import mark_ordered_residues
from foldcut.methods.registry import Prediction

from .confidence import estimate_iou
from .features import KMeansPartitions

ENSEMBLE_SIZE = 9
MIN_DOMAIN_LENGTH = 28
_MAX_DOMAINS, _MAX_DOMAINS_BEFORE_RECOUNT = 7, 4
_MAX_SVM_LENGTH = 1500  # few training chains are longer, so the SVMs may classify a longer one as one domain

Stage = Callable[[Floats], Floats]
"""Maps features to the margins of a stage's nine SVMs. A positive margin is a vote for more domains."""


@dataclass(frozen=True)
class HybridSettings:
    """The `hybrid` settings of a model card. The defaults are closest to the paper."""

    modularity_penalty: float = 0.75
    """The paper's ratio only grows with K, so it is divided by K to this power."""
    interface_penalty: float = 0.0
    """Not in the paper: it is also divided by the fraction of contacts between parts, to this power."""
    majority_window: int = 61
    """Not in the paper: K-means scatters single residues, so each takes the commonest label in this window."""
    contact_features: bool = False
    """Not in the paper: whether the SVMs also take each partition's contact features."""
    recount_margin: float | None = None
    """Not in the paper: K increases while the first stage classifies a part as multi-domain by this margin."""


def compute_first_stage_features(partitions: KMeansPartitions, settings: HybridSettings) -> Floats:
    """Return the paper's 9 features of `partitions` into 1 and 2, and 6 contact features if set in `settings`."""
    shapes = partitions.compute_shape_features(1, 2)
    if not settings.contact_features:
        return shapes
    contacts = [
        partitions.contact_order,
        partitions.compute_long_range_contacts(),
        *partitions.compute_contact_features(2),
    ]
    return np.concatenate([shapes, contacts], dtype=np.float32)


def compute_second_stage_features(partitions: KMeansPartitions, settings: HybridSettings) -> Floats:
    """Return the paper's 15 features of `partitions` into 2 and 3, and 10 contact features if set in `settings`."""
    shapes = partitions.compute_shape_features(2, 3)
    if not settings.contact_features:
        return shapes
    contacts = [
        partitions.contact_order,
        *partitions.compute_contact_features(2),
        *partitions.compute_contact_features(3),
    ]
    return np.concatenate([shapes, contacts], dtype=np.float32)


def select_count_by_modularity(partitions: KMeansPartitions, settings: HybridSettings) -> int:
    """Return the domain count, at least 3, at which `partitions` has the highest modularity under `settings`."""

    def compute_modularity(k: int) -> float:
        penalty = (
            k**settings.modularity_penalty * partitions.compute_interface_fraction(k) ** settings.interface_penalty
        )
        return float(partitions.compute_separation(k) / penalty)

    max_count = _MAX_DOMAINS if settings.recount_margin is None else _MAX_DOMAINS_BEFORE_RECOUNT
    max_count = min(max_count, len(partitions.coordinates) // MIN_DOMAIN_LENGTH)
    return max(range(3, max_count + 1), key=compute_modularity, default=3)


def count_domains_above_two(partitions: KMeansPartitions, first: Stage, settings: HybridSettings) -> int:
    """Return the domain count of a chain that has more than two, from its `partitions` and `settings`.

    Modularity rarely selects more than three, so the count increases while the `first` stage finds a multi-domain part.
    """
    k, margin, points = (
        select_count_by_modularity(partitions, settings),
        settings.recount_margin,
        partitions.coordinates,
    )
    if margin is None:
        return k

    def is_multi_domain(part: Floats) -> bool:
        if len(part) < 2 * MIN_DOMAIN_LENGTH:
            return False
        features = compute_first_stage_features(KMeansPartitions(part, settings.majority_window), settings)
        return 2 * _count_votes(first, features, margin) > ENSEMBLE_SIZE

    while k < _MAX_DOMAINS and any(is_multi_domain(points[partitions.get_labels(k) == part]) for part in range(k)):
        k += 1
    return k


def _count_votes(stage: Stage, features: Floats, margin: float = 0.0) -> int:
    """Return how many SVMs of `stage` vote for more domains by more than `margin`."""
    return int(np.count_nonzero(stage(features) > margin))


def assign_domains(
    coordinates: Floats, first: Stage, second: Stage, settings: HybridSettings, n_domains: int | None = None
) -> tuple[Ints, float]:
    """Segment a chain by the paper's flowchart.

    Args:
        coordinates: C-alpha coordinates (L x 3), in angstroms.
        first: The stage that separates one domain from several.
        second: The stage that separates two domains from more.
        settings: The model card's settings.
        n_domains: A domain count that overrides the votes.

    Returns:
        Each residue's domain label, and the fraction of votes on the majority sides.
    """
    partitions = KMeansPartitions(coordinates, settings.majority_window)
    if len(coordinates) > _MAX_SVM_LENGTH:
        k, vote_fraction = count_domains_above_two(partitions, first, settings), 0.5
    else:
        k, vote_fraction = _vote_on_count(partitions, first, second, settings)
    if n_domains and n_domains != k:
        k, vote_fraction = min(n_domains, len(coordinates) // MIN_DOMAIN_LENGTH), 1 - vote_fraction
    return renumber_labels(partitions.get_labels(k) + 1), vote_fraction


def _vote_on_count(
    partitions: KMeansPartitions, first: Stage, second: Stage, settings: HybridSettings
) -> tuple[int, float]:
    votes = [_count_votes(first, compute_first_stage_features(partitions, settings))]
    if 2 * votes[0] < ENSEMBLE_SIZE:
        k = 1
    else:
        votes.append(_count_votes(second, compute_second_stage_features(partitions, settings)))
        k = 2 if 2 * votes[1] < ENSEMBLE_SIZE else count_domains_above_two(partitions, first, settings)
    return k, sum(max(count, ENSEMBLE_SIZE - count) for count in votes) / (ENSEMBLE_SIZE * len(votes))


def label_ordered_residues(
    chain: Chain, first: Stage, second: Stage, settings: HybridSettings, n_domains: int | None = None
) -> tuple[Ints, float, Bools]:
    """Apply `assign_domains`, with `first`, `second`, `settings` and `n_domains`, to the ordered residues of `chain`.

    Returns each residue's domain label, the fraction of votes on the majority sides, and the mask of ordered residues.
    """
    labels, ordered = np.zeros(len(chain), np.int64), mark_ordered_residues(chain)
    if np.count_nonzero(ordered) < MIN_DOMAIN_LENGTH:
        return labels, 1.0, ordered
    points = np.asarray(chain.coordinates)[ordered]
    labels[ordered], vote_fraction = assign_domains(points, first, second, settings, n_domains)
    restore_masked_loops(labels, ordered, CleanupSettings())
    return labels, vote_fraction, ordered


class Hybrid:
    """The hybrid method. It runs on the CPU whatever the device, since its SVMs take microseconds."""

    def __init__(self, runtime: RuntimeConfig) -> None:
        card = load_card("hybrid", runtime.model_dir)
        self.label, self.settings = card.label, HybridSettings(**card.settings["hybrid"])
        self.confidence_weights: dict[str, float] = card.settings["confidence"]
        self.stages = [load_stage(card.read(suffix)) for suffix in (".first.onnx", ".second.onnx")]

    def predict(self, chains: Sequence[Chain], options: PredictionOptions) -> list[Prediction]:
        """Return a prediction for each of `chains` under `options`, with low-pLDDT regions in no domain."""
        return [Prediction(self._segment_chain(chain, options)) for chain in chains]

    def _segment_chain(self, chain: Chain, options: PredictionOptions) -> Segmentation:
        first, second = self.stages
        labels, vote_fraction, ordered = label_ordered_residues(chain, first, second, self.settings, options.domains)
        confidence, details = estimate_iou(labels, vote_fraction, self.confidence_weights), None
        if options.details:
            sampled = np.asarray(chain.coordinates)[sample_map_positions(len(chain))]
            distances = np.linalg.norm(sampled[:, None] - sampled, axis=2)
            boundaries = mark_boundary_residues(labels).astype(np.float32)
            details = Details(boundaries, 0.5, distances, "distance", unseen=tuple(find_true_runs(~ordered)))
        return Segmentation.from_labels(labels, confidence, self.label, details)


def load_stage(model: bytes) -> Stage:
    """Return the stage that runs the serialised ONNX graph `model`."""
    session = open_session(model, "cpu")
    return lambda features: session.run(None, {"features": features[None]})[0][0]
