"""The layout of the domain diagram. X coordinates are percentages, so it fits any width without scaling its text."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from foldcut.core.arrays import find_run_edges, find_true_runs
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment, build_labels

from .labels import format_residue
from .palette import get_domain_colour
from .track_items import TrackItem, find_chain_breaks

# All in pixels.
MAX_DIAGRAM_WIDTH = 8000
_PHONE_WIDTH, _DESKTOP_WIDTH = 320, 760
_NAME_CHARACTER_WIDTH = 6.5
_NUMBER_DIGIT_WIDTH, _NUMBER_PADDING = 7.5, 1.0
_TICK_DIGIT_WIDTH = 8.0
_BRACKET_SPACING = 6


class Box(NamedTuple):
    """The rectangle of a region, or of one segment of a domain."""

    item: TrackItem
    x: float
    width: float
    captions: dict[str, list[str]]
    """The lines of text inside a domain's box, by the CSS class of the screens that show them."""


class Bracket(NamedTuple):
    """The line that connects the segments of a discontinuous domain."""

    item: TrackItem
    level: int
    midpoints: list[float]


class Tick(NamedTuple):
    """A residue number under the diagram."""

    x: float
    text: str
    anchor: str
    css_class: str


class Diagram:
    """The layout that diagram.svg draws for the `domains` and `regions` of `chain`.

    With `width`, in pixels, the layout is for that width alone. Otherwise it adapts to narrow and wide screens.
    """

    bracket_spacing = _BRACKET_SPACING

    def __init__(
        self, chain: Chain, domains: Sequence[TrackItem], regions: Sequence[TrackItem], width: float | None = None
    ) -> None:
        self._chain = chain
        self._domains = domains
        self.min_width = min(compute_min_width(domains, len(chain)), MAX_DIAGRAM_WIDTH)
        """The width in pixels at which every domain shows its number. A narrower screen scrolls."""
        self._narrow_width = width or max(self.min_width, _PHONE_WIDTH)
        self._wide_width = width or max(self.min_width, _DESKTOP_WIDTH)
        self.domain_boxes = [self._build_box(domain, segment) for domain in domains for segment in domain.segments]
        self.region_boxes = [self._build_box(region, region.segments[0]) for region in regions]
        self.plain_segments = find_true_runs(
            build_labels((item.segments for item in (*domains, *regions)), len(chain)) == 0
        )
        """The segments outside the domains of a segmentation that was not annotated with regions."""
        self.brackets = self._build_brackets()
        self.breaks = find_chain_breaks(chain)
        self.ticks = self._build_ticks()
        self.top = 9 + _BRACKET_SPACING * max((bracket.level + 1 for bracket in self.brackets), default=0)
        self.height = self.top + 50

    def to_percent(self, position: float) -> float:
        """Return the x coordinate of the left edge of the residue at `position`, as a percentage of the width."""
        return round(100 * position / len(self._chain), 3)

    def _build_box(self, item: TrackItem, segment: Segment) -> Box:
        start, end = segment
        fraction = (end - start) / len(self._chain)
        narrow, wide = (_fit_caption(item, fraction * width) for width in (self._narrow_width, self._wide_width))
        captions = {"": wide} if narrow == wide else {"narrow": narrow, "wide": wide}
        return Box(item, self.to_percent(start), self.to_percent(end - start), captions)

    def _build_brackets(self) -> list[Bracket]:
        """Put each bracket above all shorter ones that it overlaps, so that no two are drawn on the same line."""
        brackets: list[Bracket] = []
        discontinuous = [domain for domain in self._domains if len(domain.segments) > 1]
        for domain in sorted(discontinuous, key=lambda domain: domain.segments[-1][0] - domain.segments[0][1]):
            midpoints = [self.to_percent((start + end) / 2) for start, end in domain.segments]
            levels = [level for _, level, other in brackets if other[0] < midpoints[-1] and midpoints[0] < other[-1]]
            brackets.append(Bracket(domain, max(levels, default=-1) + 1, midpoints))
        return brackets

    def _build_ticks(self) -> list[Tick]:
        """Label the chain's termini, and as many segment boundaries as fit without overlapping."""
        length = len(self._chain)
        starts = sorted(start for domain in self._domains for start, _ in domain.segments)
        ends = sorted({end for domain in self._domains for _, end in domain.segments} - set(starts))
        candidates = [(0, 0, "start"), (length, length - 1, "end")]
        candidates += [(edge, edge, "middle") for edge in starts] + [(edge, edge - 1, "middle") for edge in ends]
        ticks: list[Tick] = []
        for css_class, width in ("", self._narrow_width), ("wide", self._wide_width):
            digit_width = 100 * _TICK_DIGIT_WIDTH / width
            for edge, position, anchor in candidates:
                tick = Tick(self.to_percent(edge), format_residue(self._chain, position), anchor, css_class)
                left, right = _compute_extent(tick, digit_width)
                occupied = (_compute_extent(other, digit_width) for other in ticks)
                if all(right + digit_width < start or end + digit_width < left for start, end in occupied):
                    ticks.append(tick)
        return ticks


def compute_min_width(domains: Sequence[TrackItem], length: int) -> int:
    """Return the pixels that `length` residues need for the number of each of `domains` to fit in one of its boxes."""
    pixels_per_residue = (
        _compute_number_width(domain.number) / max(end - start for start, end in domain.segments) for domain in domains
    )
    return ceil(length * max(pixels_per_residue, default=0))


def _fit_caption(domain: TrackItem, width: float) -> list[str]:
    """Return the number and the name on up to two lines, or the number alone. A truncated name could mislead."""
    if domain.classification and (line_length := int(width / _NAME_CHARACTER_WIDTH) - 1) > 0:
        text = f"{domain.number}\N{NO-BREAK SPACE}{domain.classification.label}"
        lines = textwrap.wrap(text, line_length, break_long_words=False, break_on_hyphens=False)
        if len(lines) <= 2 and max(map(len, lines)) <= line_length:
            return lines
    return [str(domain.number)] if width >= _compute_number_width(domain.number) - 0.01 else []


def _compute_number_width(number: int) -> float:
    return _NUMBER_DIGIT_WIDTH * len(str(number)) + _NUMBER_PADDING


def _compute_extent(tick: Tick, digit_width: float) -> tuple[float, float]:
    width = digit_width * len(tick.text)
    left = tick.x - width * {"start": 0, "middle": 0.5, "end": 1}[tick.anchor]
    return left, left + width


def build_css_gradient(domains: Iterable[Iterable[Segment]], length: int) -> str:
    """Return a CSS gradient that shows the segments of `domains` in a chain of `length` residues.

    It is much smaller than an SVG, which matters in a table of thousands of rows.
    """
    labels = build_labels(domains, length)
    stops = (
        f"{get_domain_colour(int(labels[start])) if labels[start] else '#0000'} 0 {100 * end / length:.1f}%"
        for start, end in pairwise(find_run_edges(labels))
    )
    return f"linear-gradient(90deg,{','.join(stops)})"
