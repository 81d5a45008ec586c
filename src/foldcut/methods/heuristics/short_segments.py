"""Removes the segments of a few residues that decoding leaves away from the rest of a domain."""

from foldcut.core.arrays import Ints
from foldcut.core.chopping import group_segments_by_label


def reassign_short_segments(labels: Ints, min_length: int) -> None:
    """In `labels`, give each segment under `min_length` residues to the domain beside it, or to none."""
    for segments in group_segments_by_label(labels).values():
        for start, end in segments:
            if end - start < min_length:
                before, after = labels[start - 1] if start else 0, labels[end] if end < len(labels) else 0
                labels[start:end] = before or after
