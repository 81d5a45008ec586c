"""Augments labelled chains by trimming, deleting loops and reversing."""

import numpy as np

from foldcut.core.arrays import Ints
from foldcut.core.chopping import group_segments_by_label, renumber_labels

from ..dataset import MIN_CHAIN_LENGTH

MAX_TRAINING_LENGTH = 640  # residues, past which a chain loses some of its domains
_MIN_DOMAIN_LENGTH = 15


def sample_augmented_positions(labels: Ints, rng: np.random.Generator, reversal_probability: float = 0.4) -> Ints:
    """Return the positions that `rng` keeps of a chain with `labels`, in their new order.

    A pair map hardly depends on the chain's direction, so the order is reversed with `reversal_probability`.
    """
    positions = np.arange(len(labels))[_sample_span(labels, rng)]
    labels, keep_mask = labels[positions], np.ones(len(positions), bool)
    if labels.max() > 2 and rng.random() < 0.1:
        keep_mask = labels != labels[rng.integers(len(labels))]
    if rng.random() < 0.4:  # loops that a crystal does not show
        for start in rng.integers(len(labels), size=rng.integers(1, 2 + len(labels) // 100)):
            keep_mask[start : start + rng.integers(1, min(14, 2 + len(labels) // 12))] = False
    if keep_mask.sum() < MIN_CHAIN_LENGTH:
        keep_mask[:] = True
    direction = -1 if rng.random() < reversal_probability else 1
    return np.asarray(positions[keep_mask][::direction])


def remove_small_domains(labels: Ints) -> Ints:
    """Return `labels` renumbered, without the domains of which trimming has left too little."""
    return renumber_labels(np.where(np.bincount(labels)[labels] < min(_MIN_DOMAIN_LENGTH, len(labels)), 0, labels))


def _find_split_points(labels: Ints) -> list[int]:
    """Return the domain starts where the chain can be split without separating any domain's segments."""
    extents = [(segments[0][0], segments[-1][1]) for segments in group_segments_by_label(labels).values()]
    return [first for first, _ in extents[1:] if not any(low < first < high for low, high in extents)]


def _sample_span(labels: Ints, rng: np.random.Generator) -> slice:
    """Return a span in which the labels stay valid: without some terminal domains, and with trimmed ends."""
    start, end = 0, len(labels)
    split_points = _find_split_points(labels)
    if split_points and (end > MAX_TRAINING_LENGTH or rng.random() < 0.2):
        split_point = split_points[rng.integers(len(split_points))]
        start, end = (split_point, end) if rng.random() < 0.5 else (start, split_point)
    trims = rng.integers(0, min(8, (end - start) // 16) + 1, 2) * (rng.random(2) < 0.5)
    return slice(start + trims[0], min(end - trims[1], start + MAX_TRAINING_LENGTH + MAX_TRAINING_LENGTH // 4))
