"""Calibrates confidences: from the IoU that the network's map predicts, to the IoU that validation domains have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldcut.core.arrays import Floats, logit, sigmoid
from foldcut.core.domains import Alternative, Domain, compute_mean_confidence
from foldcut.inference.cards import ModelCard

from .alternatives import BiasedDomains, Domains

CALIBRATION_FEATURES = (
    *("constant", "expected", "is_alone", "expected_if_alone", "log_length", "is_split"),
    *("looseness", "disorder", "fraying"),
)
"""A domain's confidence is a logistic function of these. They are keys of a card's `confidence`."""
ALTERNATIVE_FEATURES = ("constant", "bias_strength", "log_ratio", "is_single", "log_domain_count")
"""The same for the ratio of an alternative's IoU to the best segmentation's, and `alternative_confidence`."""

_TYPICAL_LENGTH = 150
_PACKED_CONTACTS = 8.0  # per residue
_HIGH_PLDDT, _MIN_ORDERED_PLDDT = 90.0, 50.0
_FLANK_LENGTH = 30  # residues


def compute_calibration_features(
    domains: Sequence[Domain], contacts: Sequence[float] | None, plddt: Floats | None
) -> Floats:
    """Return the matrix of domains by CALIBRATION_FEATURES. A feature that is not known is 0.

    Args:
        domains: One chain's domains, whose confidence is still the map's expected IoU.
        contacts: Each domain's long-range contacts per residue.
        plddt: The chain's pLDDT.
    """
    features = np.zeros((len(CALIBRATION_FEATURES), len(domains)))
    constant, expected, is_alone, expected_if_alone, log_length, is_split, looseness, disorder, fraying = features
    constant[:] = 1
    expected[:] = logit(np.array([domain.confidence for domain in domains]), margin=0.005)
    if len(domains) == 1:  # a missed boundary costs more IoU than a false one
        is_alone[:], expected_if_alone[:] = 1, expected
    log_length[:] = np.log([len(domain) / _TYPICAL_LENGTH for domain in domains])
    is_split[:] = [len(domain.segments) > 1 for domain in domains]
    if contacts is not None:
        looseness[:] = np.maximum(1 - np.array(contacts) / _PACKED_CONTACTS, 0)
    if plddt is not None:
        disorder[:] = np.maximum([_HIGH_PLDDT - plddt[domain.residues].mean() for domain in domains], 0) / 20
        fraying[:] = _compute_unassigned_flank_fractions(domains, plddt)
    return features.T


def compute_alternative_features(best: Domains, alternative: BiasedDomains) -> Floats:
    """Return the ALTERNATIVE_FEATURES of an `alternative` to `best`. Both have calibrated domains."""
    ratio = compute_mean_confidence(alternative.domains) / compute_mean_confidence(best)
    return np.array([1, abs(alternative.bias), np.log(ratio), len(alternative.domains) == 1, np.log(len(best))])


def _compute_unassigned_flank_fractions(domains: Sequence[Domain], plddt: Floats) -> list[float]:
    """Return the fraction that each domain would lack if its unassigned flanks with a pLDDT over 50 belonged to it."""
    is_unassigned = plddt > _MIN_ORDERED_PLDDT
    for start, end in (segment for domain in domains for segment in domain.segments):
        is_unassigned[start:end] = False
    fractions: list[float] = []
    for domain in domains:
        is_flank = np.zeros(len(plddt), bool)
        for start, end in domain.segments:
            is_flank[max(start - _FLANK_LENGTH, 0) : end + _FLANK_LENGTH] = True
        missing_count = int(np.count_nonzero(is_flank & is_unassigned))
        fractions.append(missing_count / (missing_count + len(domain)))
    return fractions


class Calibration:
    """The fitted confidence in a model `card`."""

    def __init__(self, card: ModelCard) -> None:
        self._weights = np.array([card.settings["confidence"][name] for name in CALIBRATION_FEATURES])
        weights = card.settings["alternative_confidence"]
        self._alternative_weights = np.array([weights[name] for name in ALTERNATIVE_FEATURES])

    def calibrate(self, domains: Sequence[Domain], contacts: Sequence[float] | None, plddt: Floats | None) -> Domains:
        """Return `domains` with calibrated confidences. `contacts` and `plddt` are as for the features."""
        confidences = sigmoid(compute_calibration_features(domains, contacts, plddt) @ self._weights).tolist()
        return tuple(replace(domain, confidence=value) for domain, value in zip(domains, confidences, strict=True))

    def rank_alternatives(self, best: Domains, alternatives: Sequence[BiasedDomains]) -> tuple[Alternative, ...]:
        """Return `alternatives` with their expected IoUs, the highest first.

        Each is a fitted fraction of that of `best`. The domains' own confidences would overrate an alternative, since
        they are fitted on segmentations that the decoder chose.
        """
        ranked = []
        for alternative in alternatives:
            fraction = sigmoid(compute_alternative_features(best, alternative)[None] @ self._alternative_weights)
            segments = tuple(domain.segments for domain in alternative.domains)
            ranked.append(Alternative(segments, compute_mean_confidence(best) * fraction.item()))
        return tuple(sorted(ranked, key=lambda alternative: -alternative.confidence))
