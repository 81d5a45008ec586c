"""Chopping strings such as ``1-99_130-167,100-129``, and the per-residue labels that they represent.

Labels are 0 outside every domain and 1, 2, ... inside one. This is the only module in which 0-based,
half-open positions become 1-based and inclusive, and back.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from foldcut.errors import InputError

from .arrays import Bools, Ints, find_run_edges

Segment = tuple[int, int]

BOUNDARY_HALF_WIDTH = 5  # DistDom marks the 5 residues before a boundary and the 5 from it on
NO_DOMAIN = frozenset({"", "NULL", "na", "ERROR"})
_RESIDUE = r"(-?\d+)(?:\(?([A-Za-z])\)?)?"
_SEGMENT = re.compile(rf"{_RESIDUE}(?:-{_RESIDUE})?")


def group_segments_by_label(labels: Ints) -> dict[int, list[Segment]]:
    """Return the segments of each non-zero label in `labels`, in order of first appearance."""
    edges = find_run_edges(labels)
    domains: dict[int, list[Segment]] = {}
    for start, end, label in zip(edges, edges[1:], labels[edges[:-1]].tolist(), strict=False):
        if label:
            domains.setdefault(label, []).append((start, end))
    return domains


def renumber_labels(labels: Ints) -> Ints:
    """Return `labels` with the domains numbered 1, 2, ... in order of their first residues."""
    order = list(group_segments_by_label(labels))
    numbers = np.zeros(max(order, default=0) + 1, np.int64)
    numbers[order] = np.arange(1, len(order) + 1)
    return numbers[labels]


def build_labels(domains: Iterable[Iterable[Segment]], length: int) -> Ints:
    """Return the labels of `length` residues for `domains`. Raises InputError for an invalid or overlapping segment."""
    labels = np.zeros(length, np.int64)
    for number, segments in enumerate(domains, 1):
        for start, end in segments:
            if not 0 <= start < end <= length:
                raise InputError(f"the segment {start + 1}-{end} does not fit {length} residues")
            if labels[start:end].any():
                raise InputError(f"the segment {start + 1}-{end} overlaps another")
            labels[start:end] = number
    return labels


def mark_boundary_residues(labels: Ints) -> Bools:
    """Return the mask of residues around each domain boundary in `labels`. A linker's boundary is its midpoint."""
    assigned = labels.nonzero()[0]
    changes = (labels[assigned[1:]] != labels[assigned[:-1]]).nonzero()[0]
    mask = np.zeros(len(labels), bool)
    for boundary in (assigned[changes] + assigned[changes + 1] + 1) // 2:
        mask[max(boundary - BOUNDARY_HALF_WIDTH, 0) : boundary + BOUNDARY_HALF_WIDTH] = True
    return mask


def format_residue_name(number: int | str, insertion_code: str | None) -> str:
    """Return the author's residue `number` and `insertion_code` as CATH writes them, such as `52(A)`."""
    return f"{number}({insertion_code})" if insertion_code and insertion_code != " " else str(number)


def to_inclusive(segment: Segment) -> tuple[int, int]:
    """Return the 1-based first and last residue of the half-open `segment`."""
    return segment[0] + 1, segment[1]


def to_half_open(first: int, last: int) -> Segment:
    """Return the 0-based half-open segment for the 1-based inclusive range `first` to `last`."""
    return first - 1, last


def format_chopping(domains: Iterable[Iterable[tuple[int | str, int | str]]]) -> str:
    """Return the chopping for `domains`, each of which is a list of (first, last) residues."""
    return ",".join("_".join(f"{first}-{last}" for first, last in segments) for segments in domains)


def format_positions(*domains: Iterable[Segment]) -> str:
    """Return the chopping in 1-based positions for `domains`, each of which is a list of segments."""
    return format_chopping(map(to_inclusive, segments) for segments in domains)


def format_labels(labels: Ints) -> str:
    """Return the chopping in 1-based positions for the per-residue `labels`."""
    return format_positions(*group_segments_by_label(labels).values())


def parse_chopping(text: str, length: int, residue_names: Sequence[str] | None = None) -> Ints:
    """Return the labels of `length` residues for the chopping `text`.

    `text` is in 1-based positions, or in author numbers if `residue_names` lists each residue's author label.
    """
    text = "".join(text.split())
    if text in NO_DOMAIN:
        return np.zeros(length, np.int64)
    indices = None if residue_names is None else {name: index for index, name in enumerate(residue_names)}

    def find_position(number: str, insertion_code: str | None) -> int:
        name = format_residue_name(int(number), insertion_code)
        if indices is None and not insertion_code:
            return int(number) - 1
        if indices is None or name not in indices:
            raise InputError(f"the chopping names residue {name}, which the chain lacks")
        return indices[name]

    def parse_segment(part: str) -> Segment:
        if not (match := _SEGMENT.fullmatch(part)):
            raise InputError(f"{part!r} in the chopping {text!r} is not a segment such as 1-99")
        first = find_position(match[1], match[2])
        return first, (find_position(match[3], match[4]) if match[3] else first) + 1

    return build_labels((map(parse_segment, domain.split("_")) for domain in text.split(",")), length)
