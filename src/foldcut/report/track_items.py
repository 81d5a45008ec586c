"""The items drawn along a chain: domains, the regions between them, and chain breaks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import compute_step_lengths
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.domains import Segmentation

from .classification import Classification, describe_best_hit, get_classification
from .labels import REGION_KINDS, TAIL, format_range, format_ranges, format_residue
from .palette import NO_DOMAIN_COLOUR, get_domain_colour

_MAX_BONDED_DISTANCE = 4.5  # angstroms between the C-alphas of bonded residues


class TrackItem(NamedTuple):
    """A domain or a region. `key` identifies it in the diagram, the tables and the 3D view."""

    key: str
    title: str
    segments: tuple[Segment, ...]
    ranges: list[str]
    colour: str = NO_DOMAIN_COLOUR
    number: int = 0
    """The 1-based domain number, or 0 for a region."""
    classification: Classification | None = None
    best_hit: str = ""
    """Describes the best hit of a domain that has no superfamily."""
    group: int | None = None
    kind: str | None = None
    reason: str = ""
    """The reason that a region belongs to no domain."""

    @property
    def length(self) -> int:
        """The residue count."""
        return sum(end - start for start, end in self.segments)

    @property
    def label(self) -> str:
        """A one-line description for legends and tooltips."""
        assignment = str(self.classification or (self.best_hit and f"unclassified; {self.best_hit}"))
        return " · ".join(filter(None, (self.title, ", ".join(self.ranges), assignment)))


class ChainBreak(NamedTuple):
    """A discontinuity between consecutive residues."""

    position: int
    """The position of the residue after the break."""
    is_gap: bool
    """True if residues are missing; false if only the numbering jumps, as in a fusion protein."""
    text: str


def build_domain_items(chain: Chain, segmentation: Segmentation, cath_names: Mapping[str, str]) -> list[TrackItem]:
    """Return an item for each domain in the `segmentation` of `chain`, with `cath_names` overriding names."""
    return [
        TrackItem(
            f"d{number}",
            f"Domain {number}",
            domain.segments,
            format_ranges(chain, domain.segments),
            get_domain_colour(number),
            number,
            get_classification(domain, cath_names),
            describe_best_hit(domain, cath_names),
            domain.group,
        )
        for number, domain in enumerate(segmentation.domains, 1)
    ]


def build_region_items(chain: Chain, segmentation: Segmentation) -> list[TrackItem]:
    """Return an item for each region in the `segmentation` of `chain`. Only an annotated one has regions."""
    items = []
    for number, region in enumerate(segmentation.regions or (), 1):
        is_tail = region.kind == "linker" and (region.segment[0] == 0 or region.segment[1] == len(chain))
        title, reason = TAIL if is_tail else REGION_KINDS[region.kind]
        segments = (region.segment,)
        ranges = format_ranges(chain, segments)
        items.append(TrackItem(f"r{number}", title, segments, ranges, kind=region.kind, reason=reason))
    return items


def collect_rigid_groups(domains: Sequence[TrackItem]) -> dict[int, list[TrackItem]]:
    """Return `domains` by the number of their rigid group, omitting those that have none."""
    groups: dict[int, list[TrackItem]] = {}
    for domain in domains:
        if domain.group:
            groups.setdefault(domain.group, []).append(domain)
    return groups


def find_chain_breaks(chain: Chain) -> list[ChainBreak]:
    """Return the numbering jumps and gaps of `chain`, in order.

    Some numbering schemes skip numbers by convention, so a gap also requires that the C-alphas are too far apart.
    """
    if chain.coordinates is None:
        return []
    jumps = {start for start, _ in chain.split_at_numbering_breaks(((0, len(chain)),))[1:]}
    gaps = set((np.flatnonzero(compute_step_lengths(chain.coordinates) > _MAX_BONDED_DISTANCE) + 1).tolist())
    breaks = []
    for position in sorted(jumps | gaps):
        before, after = chain.residue_number(position - 1), chain.residue_number(position)
        if position in jumps:
            text = f"{format_residue(chain, position - 1)} → {format_residue(chain, position)}"
            breaks.append(ChainBreak(position, False, text))
        elif after - before > 1:
            breaks.append(ChainBreak(position, True, format_range(str(before + 1), str(after - 1))))
    return breaks
