"""The hybrid method's confidence: the expected IoU of a chain's segmentation, as a logistic function of features."""

import math
from collections.abc import Mapping

import numpy as np

from foldcut.core.arrays import Ints

_TYPICAL_DOMAIN_LENGTH = 150


def compute_calibration_features(labels: Ints, vote_fraction: float) -> dict[str, float]:
    """Return the features of a segmentation with at least one domain, by the names of their weights in the card.

    `labels` holds each residue's domain, or 0. `vote_fraction` is the fraction of SVM votes for the domain count.
    """
    domain_count, assigned_count = int(labels.max()), int(np.count_nonzero(labels))
    return {
        "constant": 1.0,
        "votes": vote_fraction,
        "is_multi_domain": float(domain_count > 1),
        "log_domain_count": math.log(domain_count),
        "log_domain_length": math.log(assigned_count / domain_count / _TYPICAL_DOMAIN_LENGTH),
        "disorder": 1 - assigned_count / len(labels),
    }


def estimate_iou(labels: Ints, vote_fraction: float, weights: Mapping[str, float]) -> float:
    """Return the expected IoU of the segmentation `labels`, given its `vote_fraction` and the card's `weights`."""
    if not labels.any():
        return 1.0
    features = compute_calibration_features(labels, vote_fraction)
    return 1 / (1 + math.exp(-sum(weights[name] * value for name, value in features.items())))
