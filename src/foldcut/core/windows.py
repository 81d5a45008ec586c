"""Overlapping windows for chains too long for one pass, and the joining of their domains."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints, find_true_runs
from .chopping import Segment

_WINDOW_LENGTH = 896
_MIN_OVERLAP = 320  # most domains then lie whole in some window
_SEAM_HALF_WIDTH = 30  # residues on each side of a seam in which the windows should agree
_DISAGREEMENT_COST, _OFF_CENTRE_COST = 0.5, 1.5  # of a seam, where 1 is a boundary that only one window has


class WindowSettings(NamedTuple):
    """The arguments of `plan_windows` that a model card stores."""

    max_unwindowed_length: int
    window_length: int = _WINDOW_LENGTH
    min_overlap: int = _MIN_OVERLAP


class WindowDomains(NamedTuple):
    """One window's labels, and the confidence of each label from 1."""

    span: Segment
    labels: Ints
    confidences: Floats


def plan_windows(
    length: int, max_unwindowed_length: int, window_length: int = _WINDOW_LENGTH, min_overlap: int = _MIN_OVERLAP
) -> list[Segment]:
    """Return the fewest windows of up to `window_length` that cover `length` residues and overlap by `min_overlap`.

    Each is as short as that allows. A chain of up to `max_unwindowed_length` is one window.
    """
    if length <= max_unwindowed_length:
        return [(0, length)]
    count = math.ceil((length - min_overlap) / (window_length - min_overlap))
    window_length = math.ceil((length - min_overlap) / count) + min_overlap
    starts = np.linspace(0, length - window_length, count).round().astype(int).tolist()
    return [(start, start + window_length) for start in starts]


def get_central_spans(spans: Sequence[Segment]) -> list[Segment]:
    """Return the part of the chain that each of the windows `spans` sees best: up to the middle of each overlap."""
    middles = [(before[1] + after[0]) // 2 for before, after in pairwise(spans)]
    return list(zip([0, *middles], [*middles, spans[-1][1]], strict=True))


def stitch_windows(spans: Sequence[Segment], values: Sequence[Floats]) -> Floats:
    """Return the per-residue `values` of the windows `spans` for the whole chain, each from its central span."""
    parts = zip(spans, get_central_spans(spans), values, strict=True)
    return np.concatenate([window[low - start : high - start] for (start, _), (low, high), window in parts])


def join_windows(windows: Sequence[WindowDomains], min_domain: int) -> tuple[Ints, Floats]:
    """Join `windows` into labels for the whole chain, and return those with each label's confidence.

    Domains that share most of an overlap become one. A piece under `min_domain` residues joins its neighbour.
    """
    if len(windows) == 1:
        return windows[0].labels, windows[0].confidences
    length = windows[-1].span[1]
    labels, confidences = np.zeros(length, np.int64), np.zeros(length)
    label_count = seam = previous_end = 0
    for window in windows:
        start, end = window.span
        # Each of the window's labels maps to a new label of the chain, unless an earlier window has the same domain.
        label_map = np.append(0, label_count + 1 + np.arange(len(window.confidences)))
        label_count += len(window.confidences)
        if previous_end > start:
            _match_labels(label_map, window.labels[: previous_end - start], labels[start:previous_end])
            first = max(start, seam)  # where three windows overlap, the labels before the last seam are final
            overlap_labels = label_map[window.labels[first - start : previous_end - start]]
            seam = first + _choose_seam(labels[first:previous_end], overlap_labels)
        seam = max(seam, start)  # the window may overlap no earlier one
        labels_after_seam = window.labels[seam - start :]
        labels[seam:end] = label_map[labels_after_seam]
        confidences[seam:end] = np.insert(window.confidences, 0, 0)[labels_after_seam]
        previous_end = end

    sizes = np.bincount(labels, minlength=label_count + 1)
    means = np.bincount(labels, confidences, label_count + 1) / np.maximum(sizes, 1)
    for start, end in find_true_runs((sizes[labels] < min_domain) & (labels > 0)):
        neighbour = start - 1 if start else end
        labels[start:end] = labels[neighbour] if neighbour < length else 0
    return labels, means[1:]


def _match_labels(label_map: Ints, later: Ints, earlier: Ints) -> None:
    for label in np.unique(later[later > 0]):
        shared_counts = np.bincount(earlier[later == label])
        match = int(shared_counts.argmax())
        if match and 2 * shared_counts[match] > max((later == label).sum(), (earlier == match).sum()):
            label_map[label] = match


def _choose_seam(earlier: Ints, later: Ints) -> int:
    """Return an index where the two windows agree or both have a boundary, as near the middle as possible."""
    kernel = np.ones(min(2 * _SEAM_HALF_WIDTH + 1, len(earlier)))
    disagreement = np.convolve(earlier != later, kernel / len(kernel), "same")
    # A seam puts the earlier window's label beside the later one's. If they differ, it adds a boundary there.
    adds_boundary = np.append(earlier[0], earlier[:-1]) != later
    objections = sum(np.append(True, labels[1:] == labels[:-1]).astype(int) for labels in (earlier, later))
    off_centre = np.linspace(-1, 1, len(earlier)) ** 2
    costs = adds_boundary * objections + _DISAGREEMENT_COST * disagreement + _OFF_CENTRE_COST * off_centre
    return int(costs.argmin())
