"""Cleans the automatic labels of whole proteins, so that they can be trained on beside CATH's."""

from dataclasses import replace
from typing import Literal

import numpy as np

from foldcut.core.arrays import Bools, find_true_runs
from foldcut.core.chopping import group_segments_by_label
from foldcut.core.composition import compute_hydropathy, has_transmembrane_helix, mark_coiled_coils

from ..dataset import Example

# Lengths are in residues.
_SIGNAL_WINDOW, _MIN_SIGNAL_HYDROPATHY, _MAX_SIGNAL_END = 10, 2.2, 45
_MAX_ANCHOR_LENGTH = 60
_MAX_UNFOLDED_LENGTH = 30
_MAX_COIL_FRAGMENT_LENGTH = 130
_MIN_COIL_FRACTION = 0.6  # of a region that counts as a coiled coil
_MIN_STALK_LENGTH = 70  # a shorter coiled coil may be part of a helical domain that TED omitted
_MAX_UNSPLITTABLE_LENGTH = 150  # CATH often splits a longer domain of ECOD's
_MIN_CROPPED_FRACTION = 0.6  # of a domain that keeps its label in a crop
_CROP_CANDIDATE_COUNT = 4


def clean_example(example: Example, style: Literal["ecod", "cath"]) -> Example:
    """Return `example` with its labels, which follow the classification `style`, cleaned.

    Coiled coils without a superfamily become ignored. Ignored regions that cannot be domains, such as signal peptides
    and lone membrane helices, become non-domain. In CATH's style, long coiled coils are non-domain too. In ECOD's,
    which splits less, large domains become splittable.
    """
    labels, ignored = example.labels.copy(), example.ignored.copy()
    is_coil = mark_coiled_coils(example.sequence)
    for start, end in find_true_runs(example.ignored):
        ignored[start:end] = not _is_non_domain(example, start, end, is_coil)
    for label in group_segments_by_label(labels):
        is_member = labels == label
        if is_coil[is_member].mean() >= _MIN_COIL_FRACTION and "." not in example.get_superfamily(label):
            labels[is_member], ignored[is_member] = 0, True
    if style == "cath":
        for start, end in find_true_runs(is_coil & (labels == 0)):
            ignored[start:end] &= end - start < _MIN_STALK_LENGTH
    splittable = (labels > 0) & (np.bincount(labels)[labels] > _MAX_UNSPLITTABLE_LENGTH) & (style == "ecod")
    return replace(example.relabel(labels), ignored=ignored, splittable=splittable)


def crop_example(example: Example, max_length: int, rng: np.random.Generator) -> Example:
    """Return a window of at most `max_length` residues of `example`, sampled with `rng`.

    A domain that is mostly outside the window becomes ignored.
    """
    if len(example.sequence) <= max_length:
        return example
    starts = rng.integers(len(example.sequence) - max_length + 1, size=_CROP_CANDIDATE_COUNT)
    windows = (np.arange(start, start + max_length) for start in starts)
    window = max(windows, key=lambda positions: len(np.unique(example.labels[positions])))
    sizes = np.bincount(example.labels)
    is_fragment = np.bincount(example.labels[window], minlength=len(sizes)) < _MIN_CROPPED_FRACTION * sizes
    in_fragment = is_fragment[example.labels] & (example.labels > 0)
    relabelled = example.relabel(np.where(in_fragment, 0, example.labels))
    return replace(relabelled, ignored=example.ignored | in_fragment).select_residues(window)


def _is_non_domain(example: Example, start: int, end: int, is_coil: Bools) -> bool:
    """Return whether the ignored region `start:end` is certain to be in no domain."""
    region = example.sequence[start:end]
    neighbours = {int(example.labels[index]) for index in (start - 1, end) if 0 <= index < len(example.labels)} - {0}
    is_signal = end <= _MAX_SIGNAL_END and (compute_hydropathy(region, _SIGNAL_WINDOW) > _MIN_SIGNAL_HYDROPATHY).any()
    if is_signal or (len(region) <= _MAX_ANCHOR_LENGTH and has_transmembrane_helix(region)):
        # Beside a membrane domain, the region may be one more of its helices.
        return not any(has_transmembrane_helix(example.get_domain_sequence(label)) for label in neighbours)
    could_fold = len(region) > _MAX_UNFOLDED_LENGTH or region.count("C") > 1 or region.count("W") > 1
    is_unfolded = float(is_coil[start:end].mean()) >= _MIN_COIL_FRACTION or not could_fold
    return not neighbours and len(region) <= _MAX_COIL_FRAGMENT_LENGTH and is_unfolded
