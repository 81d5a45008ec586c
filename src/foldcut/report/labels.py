"""Display text for ranges, confidences and regions, shared by all views."""

from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.domains import RegionKind
from foldcut.core.limits import MIN_DOMAIN_LENGTH

DASH, MINUS = "\N{EN DASH}", "\N{MINUS SIGN}"

REGION_KINDS: dict[RegionKind | None, tuple[str, str]] = {
    "disordered": ("Disordered", "It is predicted to have no fixed structure."),
    "helix": ("Helix", "A lone or coiled helix, as in a membrane anchor or a signal peptide, is not a domain."),
    "linker": ("Linker", "It connects domains, helices or parts of a domain, and belongs to none of them."),
    "short": ("Too short", f"The chain has fewer than {MIN_DOMAIN_LENGTH} residues, the minimum for a domain."),
    None: ("Unassigned", "The method found no domain here, and nothing shows it to be disorder or a helix."),
}
"""The title of each kind of region, and the reason that it belongs to no domain."""
TAIL = ("Terminal tail", "It is at the N- or C-terminus of the chain, outside the domains.")
"""The title and the reason for a region of the kind `linker` that includes a terminus."""
GROUP_SOURCES: dict[str | None, str] = {"pae": "PAE", "contacts": "contacts between domains"}
"""The display text for each `Segmentation.group_source`."""
BREAK_LABELS = {True: "▼ Missing residues", False: "◆ The numbering jumps"}
"""The legend text of a chain break, by `ChainBreak.is_gap`."""


def format_residue(chain: Chain, position: int) -> str:
    """Return the author's number of the residue at `position` in `chain`, with a typographic minus sign."""
    return chain.residue_name(position).replace("-", MINUS)


def format_range(first: str, last: str) -> str:
    """Return the range from `first` to `last`. A range with a minus sign uses "to", since a dash is ambiguous there."""
    if first == last:
        return first
    return f"{first} to {last}".replace("-", MINUS) if "-" in first + last else f"{first}{DASH}{last}"


def format_ranges(chain: Chain, segments: tuple[Segment, ...]) -> list[str]:
    """Return `segments` of `chain` as ranges in the author's numbering, split at numbering breaks."""
    return [format_range(*chain.get_author_range(piece)) for piece in chain.split_at_numbering_breaks(segments)]


def format_confidence(confidence: float) -> str:
    """Return `confidence` with two digits. It is first rounded to the tables' three, so that all views agree."""
    return f"{round(confidence, 3):.2f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, such as `1 domain` or `2,000 chains`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
