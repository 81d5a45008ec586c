"""A publication figure: one SVG with each chain's diagram and a legend that lists every boundary."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from markupsafe import Markup

from foldcut.core.chain import Chain
from foldcut.core.result import Result
from foldcut.core.text import to_printable
from foldcut.errors import InputError

from .diagram import MAX_DIAGRAM_WIDTH, Diagram, compute_min_width
from .labels import BREAK_LABELS, GROUP_SOURCES
from .rendering import render_template
from .track_items import TrackItem, build_domain_items, build_region_items, collect_rigid_groups

# All in pixels.
_MIN_WIDTH, _MARGIN = 880, 10
_HEADING_HEIGHT, _LINE_HEIGHT, _CHARACTER_WIDTH, _SWATCH_WIDTH = 26, 18, 6.8, 40


class _Panel(NamedTuple):
    """The content for one chain. Its layout has to wait for the scale, which depends on all chains."""

    heading: str
    description: str
    chain: Chain
    domains: list[TrackItem]
    regions: list[TrackItem]
    group_source: str | None


class _LegendLine(NamedTuple):
    item: TrackItem | None
    """The item whose swatch starts the line. A continuation line has none."""
    text: str


class Figure:
    """An SVG figure with one panel per chain, all at the same scale. `cath_names` overrides names by CATH code."""

    def __init__(self, cath_names: Mapping[str, str] | None = None) -> None:
        self._cath_names = cath_names or {}
        self._panels: list[_Panel] = []

    def add(self, results: Sequence[Result]) -> None:
        """Add a panel for each successful one of `results`."""
        for result in results:
            if (chain := result.chain) and (segmentation := result.segmentation):
                panel = _Panel(
                    result.unique_id if result.source.alias or result.chain_alias else result.full_id,
                    f"Domains of {result.full_id}: {result.chopping or 'none'}",
                    replace(chain, pae=None),  # the matrices of many chains would fill the memory
                    build_domain_items(chain, segmentation, self._cath_names),
                    build_region_items(chain, segmentation),
                    segmentation.group_source,
                )
                self._panels.append(panel)

    def render(self) -> str:
        """Return the SVG document."""
        max_length = max((len(panel.chain) for panel in self._panels), default=1)
        required_widths = (compute_min_width(panel.domains, max_length) for panel in self._panels)
        width = min(max([_MIN_WIDTH, *required_widths]), MAX_DIAGRAM_WIDTH)
        panels = [_render_panel(panel, width, width * len(panel.chain) / max_length) for panel in self._panels]
        height = sum(panel_height for _, panel_height in panels)
        return str(render_template("figure.svg", panels=panels, width=width + 2 * _MARGIN, height=height))


def render_figure(result: Result, cath_names: Mapping[str, str] | None = None) -> str:
    """Return the SVG document for `result`, or raise InputError if it has an error. `cath_names` is as for Figure."""
    if result.error:
        raise InputError(f"cannot draw a diagram of a failed input: {result.error}")
    figure = Figure(cath_names)
    figure.add([result])
    return figure.render()


def _render_panel(panel: _Panel, width: int, diagram_width: float) -> tuple[Markup, int]:
    """Return the SVG elements and their height. The legend has as many columns as fit in `width`."""
    diagram = Diagram(panel.chain, panel.domains, panel.regions, diagram_width)
    lines = _build_legend(panel, diagram, int((width - _SWATCH_WIDTH) / _CHARACTER_WIDTH))
    max_line_length = max((len(line.text) for line in lines), default=0)
    column_count = max(int(width / (_SWATCH_WIDTH + _CHARACTER_WIDTH * max_line_length)), 1)
    row_count = ceil(len(lines) / column_count)
    top = _HEADING_HEIGHT + diagram.height + _LINE_HEIGHT // 2
    legend = [
        (line, _MARGIN + index // row_count * width // column_count, top + index % row_count * _LINE_HEIGHT)
        for index, line in enumerate(lines)
    ]
    svg = render_template(
        "panel.svg", panel=panel, diagram=diagram, legend=legend, width=diagram_width, x=_MARGIN, y=_HEADING_HEIGHT
    )
    return svg, top + row_count * _LINE_HEIGHT + _MARGIN


def _build_legend(panel: _Panel, diagram: Diagram, max_line_length: int) -> list[_LegendLine]:
    """List each domain, each kind of region with all its ranges, the multi-domain rigid groups and the chain breaks."""
    regions_by_title: dict[str, TrackItem] = {}
    for region in panel.regions:
        previous_ranges = regions_by_title[region.title].ranges if region.title in regions_by_title else []
        regions_by_title[region.title] = region._replace(ranges=previous_ranges + region.ranges)
    entries = [_LegendLine(item, item.label) for item in (*panel.domains, *regions_by_title.values())]
    for group, domains in collect_rigid_groups(panel.domains).items():
        if len(domains) > 1:
            numbers = ", ".join(str(domain.number) for domain in domains)
            source = GROUP_SOURCES[panel.group_source]
            entries.append(_LegendLine(None, f"Rigid group {group} · domains {numbers} · from {source}"))
    for is_gap, label in BREAK_LABELS.items():
        if texts := [chain_break.text for chain_break in diagram.breaks if chain_break.is_gap == is_gap]:
            entries.append(_LegendLine(None, f"{label} · {', '.join(texts)}"))
    return [
        _LegendLine(None if index else item, line)
        for item, text in entries
        for index, line in enumerate(textwrap.wrap(to_printable(text), max_line_length, break_on_hyphens=False))
    ]
