"""DistDom (Mahmud et al. 2022, BMC Bioinformatics 23:283): boundaries from a profile and a distance map.

The network is in foldcut_training.distdom. The paper stops at boundary residues; here their runs split the chain.
docs/papers.md lists the deviations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldcut.core.arrays import Floats, Ints, find_true_runs, round_up
from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.details import Details, sample_map_positions
from foldcut.core.domains import Segmentation
from foldcut.core.features import Features
from foldcut.core.options import PredictionOptions
from foldcut.errors import FoldcutError
from foldcut.features.builder import FeatureBuilder
from foldcut.inference.cards import load_card
from foldcut.inference.sessions import open_session

from .pairnet.network import Inputs, pad_and_stack
from .registry import Prediction

MIN_DOMAIN_LENGTH = 40
UNET_DEPTH = 4
_MIN_CHAIN_LENGTH = 28
_SMOOTHING_WINDOW = 9


@dataclass(frozen=True)
class MapSettings:
    """Preprocessing of the distance map."""

    threshold: float = 12.0
    """Pairs farther apart than this, in angstroms, are masked."""
    normalise: bool = True
    patch: int = 1
    """The side of the squares that the 2D U-Net reads, in residues. The paper's is 1."""


@dataclass(frozen=True)
class BoundarySettings:
    """The thresholds that turn a curve of boundary probabilities into domains."""

    cutoff: float
    """The minimum probability of a boundary residue."""
    peak: float
    """The minimum smoothed probability of a chain's first boundary."""
    further_peak: float
    """The minimum smoothed probability of each further boundary."""


def build_network_inputs(features: Features, settings: MapSettings) -> Inputs:
    """Return the profile and distance map of `features`, with pairs beyond `settings.threshold` set to -1."""
    assert features.profile is not None and features.distances is not None
    masked = np.where(features.distances <= settings.threshold, features.distances, np.float32(-1))
    return {
        "profile": features.profile,
        "pairs": ((masked + 1) / (settings.threshold + 1) if settings.normalise else masked)[None],
    }


def get_padded_length(length: int, settings: MapSettings) -> int:
    """Return the smallest length from `length` up that the U-Nets can halve four times, given `settings.patch`."""
    return round_up(length, settings.patch * 2**UNET_DEPTH)


def segment_at_boundaries(
    curve: Floats, settings: BoundarySettings, n_domains: int | None = None
) -> tuple[Ints, float]:
    """Split a chain at the peaks of its boundary curve.

    Args:
        curve: Each residue's boundary probability.
        settings: The thresholds for peaks.
        n_domains: A domain count. If given, the highest positions become boundaries regardless of the thresholds.

    Returns:
        Each residue's domain label, and a raw confidence that decreases with each peak near its threshold.
    """
    length = len(curve)
    if length < _MIN_CHAIN_LENGTH:
        return np.zeros(length, np.int64), 1.0
    smoothed = np.convolve(curve, np.full(_SMOOTHING_WINDOW, 1 / _SMOOTHING_WINDOW), "same")
    is_allowed = np.zeros(length, bool)  # where a boundary leaves MIN_DOMAIN_LENGTH on both sides
    is_allowed[MIN_DOMAIN_LENGTH : max(length - MIN_DOMAIN_LENGTH + 1, 0)] = True
    if n_domains:
        peaks = is_allowed.nonzero()[0].tolist()
    else:
        runs = find_true_runs((curve >= settings.cutoff) & is_allowed)
        peaks = [start + int(smoothed[start:end].argmax()) for start, end in runs]

    boundaries: list[int] = []
    uncertainty = 0.0
    for peak in sorted(peaks, key=lambda index: -smoothed[index]):
        if not is_allowed[peak] or len(boundaries) + 1 == n_domains:
            continue
        is_allowed[peak - MIN_DOMAIN_LENGTH + 1 : peak + MIN_DOMAIN_LENGTH] = False
        threshold = settings.further_peak if boundaries else settings.peak
        lower, higher = sorted((max(smoothed[peak], 1e-6), threshold))
        uncertainty += 1 if n_domains and smoothed[peak] < threshold else lower / higher
        if n_domains or smoothed[peak] >= threshold:
            boundaries.append(peak)
    return 1 + np.searchsorted(sorted(boundaries), np.arange(length), side="right"), 1 / (1 + uncertainty)


class DistDom:
    """The DistDom method. It predicts only boundaries, so its domains cover the whole chain, disorder included."""

    def __init__(self, runtime: RuntimeConfig) -> None:
        card = load_card("distdom", runtime.model_dir)
        self.label, self.session = card.label, open_session(card.read(".onnx"), runtime.device, low_memory=True)
        self.map_settings = MapSettings(**card.settings["map"])
        self.boundary_settings = BoundarySettings(**card.settings["cuts"])
        self.calibration: tuple[list[float], list[float]] = card.settings["calibration"]
        self.feature_builder = FeatureBuilder(runtime)

    def predict(self, chains: Sequence[Chain], options: PredictionOptions) -> list[Prediction | FoldcutError]:
        """Return a prediction under `options`, or the error of its profile search, for each of `chains`."""
        keeps_states = options.needs_superfamilies and self.feature_builder.has_seqnet_states
        return [
            Prediction(self._segment_chain(features, options), esm_states if keeps_states else None)
            if isinstance(features, Features)
            else features
            for features, esm_states in self.feature_builder.build_features_and_states(chains)
        ]

    def _segment_chain(self, features: Features, options: PredictionOptions) -> Segmentation:
        inputs = build_network_inputs(features, self.map_settings)
        length = len(inputs["profile"])
        # Padding affects the convolutions, so each chain runs alone, padded by its own length.
        batch = pad_and_stack([inputs], get_padded_length(length, self.map_settings))
        curve = self.session.run(None, batch)[0][0, :length]
        labels, raw_confidence = segment_at_boundaries(curve, self.boundary_settings, options.domains)
        details = None
        if options.details:
            positions = sample_map_positions(length)
            distances = np.asarray(features.distances)[np.ix_(positions, positions)]
            details = Details(curve, self.boundary_settings.cutoff, distances, "distance")
        confidence = float(np.interp(raw_confidence, *self.calibration)) if labels.any() else 1.0
        segmentation = Segmentation.from_labels(labels, confidence, self.label, details)
        return replace(segmentation, feature_sources=features.sources)
