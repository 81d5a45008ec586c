"""A chain's domains and their annotations. Positions are 0-based and half-open, like slices."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

from .arrays import Floats, Ints
from .chain import Chain
from .chopping import Segment, build_labels, group_segments_by_label
from .details import Details

RegionKind = Literal["disordered", "helix", "linker", "short"]


def _declare_column(digits: int | None = None) -> Any:
    """Return a field that every table and the gRPC API have. It is None where it does not apply."""
    return field(default=None, metadata={"digits": digits})


@dataclass(frozen=True)
class Domain:
    """One domain of a chain. `len` gives its number of residues.

    The superfamily and the measures are None without the option `annotate`, except for `mean_plddt`.

    >>> domain = Domain(((0, 3), (5, 7)), confidence=0.9)
    >>> len(domain), domain.residues.tolist(), domain.sequence_in(Chain("a", "MKVLAEG"))
    (5, [0, 1, 2, 5, 6], 'MKVEG')
    """

    segments: tuple[Segment, ...]
    """Each as (start, end). A discontinuous domain has several."""
    confidence: float
    """The expected IoU with the true domain, from 0 to 1."""
    superfamily: str | None = _declare_column()
    """CATH's code, such as `3.40.50.300`, if its probability passes the threshold."""
    superfamily_confidence: float | None = _declare_column(digits=3)
    """The probability that `superfamily` is correct."""
    nearest: str | None = _declare_column()
    """The id of the best hit in the reference library."""
    mean_plddt: float | None = _declare_column(digits=1)
    radius_of_gyration: float | None = _declare_column(digits=1)
    """The radius of gyration of the C-alphas, in angstroms."""
    long_range_contacts: float | None = _declare_column(digits=2)
    """The mean number of the domain's C-alphas within 10 angstroms of a residue and 9 or more positions from it."""
    helices: int | None = _declare_column()
    strands: int | None = _declare_column()
    superfamily_name: str | None = _declare_column()
    """CATH's name for `superfamily`. Where CATH has none, its topology's name followed by ` (topology)`."""
    superfamily_aliases: str | None = _declare_column()
    """Up to three names, joined by `; `, that UniProt or Pfam commonly give the superfamily's human members."""
    topology: str | None = _declare_column()
    """CATH's three-level code, if its probability passes the threshold, with or without a superfamily."""
    topology_confidence: float | None = _declare_column(digits=3)
    nearest_superfamily: str | None = _declare_column()
    """The superfamily of `nearest`, whatever the threshold."""
    nearest_name: str | None = _declare_column()
    nearest_confidence: float | None = _declare_column(digits=3)
    group: int | None = _declare_column()
    """The number, from 1, of the domain's rigid group within its chain."""
    embedding: Floats | None = field(default=None, repr=False, compare=False)
    """A unit vector. Domains of one superfamily have a high dot product, whether or not they are classified."""
    residue_states: Ints | None = field(default=None, repr=False, compare=False)
    """L x 32 unit vectors times 127, as int8, by which `foldcut.cluster` aligns domains. A server omits them."""

    def __len__(self) -> int:
        return sum(end - start for start, end in self.segments)

    @property
    def residues(self) -> Ints:
        """The domain's positions in the chain."""
        return np.concatenate([np.arange(*segment) for segment in self.segments])

    def sequence_in(self, chain: Chain) -> str:
        """Return the domain's sequence in `chain`. A discontinuous domain's segments are concatenated."""
        return "".join(chain.sequence[start:end] for start, end in self.segments)


DOMAIN_COLUMNS: dict[str, Mapping[str, Any]] = {item.name: item.metadata for item in fields(Domain) if item.metadata}
"""The metadata of each field that annotation fills, by name: `digits` is the number of decimals of a float."""


@dataclass(frozen=True)
class Region:
    """A part of a chain that is in no domain."""

    segment: Segment
    kind: RegionKind | None
    """None if the input does not determine it: a sequence does not show whether an ordered region is a helix."""


@dataclass(frozen=True)
class Alternative:
    """An alternative segmentation of the chain."""

    domains: tuple[tuple[Segment, ...], ...]
    """Each domain's segments."""
    confidence: float


@dataclass(frozen=True)
class Segmentation:
    """A chain's domains, sorted by start. Residues may lie outside all of them, and there may be none."""

    domains: tuple[Domain, ...]
    confidence: float
    """The domains' mean confidence, weighted by length. With no domain, the probability that there is none."""
    method: str
    """The method's name and its model's version."""
    feature_sources: Mapping[str, str] = field(default_factory=dict)
    """For distdom, where each part of its features came from."""
    details: Details | None = field(default=None, repr=False, compare=False)
    regions: tuple[Region, ...] | None = None
    """Every region outside the domains, with the option `annotate`."""
    alternatives: tuple[Alternative, ...] = ()
    """Up to two alternative segmentations, by descending confidence, with the option `annotate`."""
    domains_asked: int | None = None
    """The value of the option `domains`, if set. The actual count may differ."""
    library: str | None = None
    """The id of the reference library against which the domains were classified, if they were."""
    group_source: str | None = None
    """`pae` or `contacts`: the evidence for the domains' `group`, if they have one."""

    @classmethod
    def from_labels(
        cls, labels: Ints, confidences: Floats | float, method: str, details: Details | None = None
    ) -> Segmentation:
        """Return the segmentation for the per-residue `labels`, made by `method`, with its optional `details`.

        `confidences` is an array with a value for each label from 1, or one value for the whole chain.
        """
        domains = build_domains(labels, confidences)
        chain_confidence = (
            compute_mean_confidence(domains) if isinstance(confidences, np.ndarray) else float(confidences)
        )
        return cls(domains, chain_confidence, method, details=details)

    def labels(self, length: int) -> Ints:
        """Return a label for each of `length` residues: 0 outside every domain, else the domain's number from 1."""
        return build_labels((domain.segments for domain in self.domains), length)


def build_domains(labels: Ints, confidences: Floats | float) -> tuple[Domain, ...]:
    """Return the domains in the per-residue `labels`. `confidences` has a value for each label, or is one for all."""
    return tuple(
        Domain(tuple(segments), float(confidences[label - 1] if isinstance(confidences, np.ndarray) else confidences))
        for label, segments in group_segments_by_label(labels).items()
    )


def compute_mean_confidence(domains: tuple[Domain, ...]) -> float:
    """Return the mean confidence of `domains`, weighted by length as the IoU is."""
    return sum(len(domain) * domain.confidence for domain in domains) / max(sum(map(len, domains)), 1)
