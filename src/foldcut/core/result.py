"""Result: the immutable value that users get for each chain."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from foldcut.errors import FoldcutError

from .chain import Chain
from .chopping import format_positions
from .domains import Domain, Segmentation
from .records import build_chain_record, build_domain_records
from .source import Source
from .text import to_file_stem


class DomainFilter(NamedTuple):
    """Selects the domains that get a row and a file. A domain without pLDDT passes `min_plddt`."""

    min_confidence: float = 0.0
    min_plddt: float = 0.0

    def accepts(self, domain: Domain) -> bool:
        """Return whether `domain` passes. Values are rounded as in the table, so filtering the table is equivalent."""
        is_ordered = domain.mean_plddt is None or domain.mean_plddt >= self.min_plddt
        return is_ordered and round(domain.confidence, 3) >= self.min_confidence


@dataclass(frozen=True, eq=False)
class Result:
    """One protein chain and its domains, or, in `error`, why an input has none. In Jupyter it draws its diagram.

    >>> import foldcut
    >>> result = foldcut.predict("examples/3hsy.pdb.gz", chains="B")[0]
    >>> result.full_id, result.n_domains, result.error
    ('3hsy_B', 2, None)
    >>> [row["domain_id"] for row in result.domain_rows()]
    ['3hsy_B_01', '3hsy_B_02']
    """

    source: Source = field(repr=False)
    """`source.name` is the path, `archive:member` or `file#record`."""
    chain_name: str = ""
    chain: Chain | None = None
    segmentation: Segmentation | None = None
    error: FoldcutError | None = None
    notes: tuple[str, ...] = ()
    """Warnings about this result."""
    chain_index: int = field(default=0, repr=False)
    """The chain's index among the protein chains of its file."""
    chain_alias: str = field(default="", repr=False)
    """Replaces the chain's name in `unique_id`, if its file has another chain of that name."""
    domain_filter: DomainFilter = field(default=DomainFilter(), repr=False)

    @property
    def id(self) -> str:
        """The file's name without its suffixes, or the FASTA record's first word."""
        return self.source.id

    @property
    def full_id(self) -> str:
        """The id with the chain's name, if it has one."""
        return f"{self.id}_{self.chain_name}" if self.chain_name else self.id

    @property
    def unique_id(self) -> str:
        """As `full_id`, but unique within a run."""
        return "_".join(filter(None, (self.source.alias or self.id, self.chain_alias or self.chain_name)))

    @property
    def domains(self) -> tuple[Domain, ...]:
        """The domains that pass `min_confidence` and `min_plddt`. `segmentation.domains` is unfiltered."""
        return tuple(domain for _, domain in self.numbered_domains)

    @property
    def numbered_domains(self) -> list[tuple[int, Domain]]:
        """`domains`, each with its 1-based number in the unfiltered segmentation."""
        return [pair for pair in enumerate(self._all_domains, 1) if self.domain_filter.accepts(pair[1])]

    @property
    def n_domains(self) -> int:
        """The number of domains before filtering."""
        return len(self._all_domains)

    @property
    def chopping(self) -> str:
        """The domains in the author's residue numbers, such as `1-99_130-167,100-129`."""
        return self.chain.format_chopping(*(domain.segments for domain in self._all_domains)) if self.chain else ""

    @property
    def positions(self) -> str:
        """The domains as 1-based positions among the residues read."""
        return format_positions(*(domain.segments for domain in self._all_domains))

    @property
    def confidence(self) -> float | None:
        """The expected IoU of the whole segmentation, from 0 to 1."""
        return self.segmentation.confidence if self.segmentation else None

    @property
    def architecture(self) -> str | None:
        """The domains' superfamilies in order, joined by `~`, with `?` for none. None if they were not classified."""
        domains = self._all_domains
        if self.segmentation and (self.segmentation.library or any(domain.nearest for domain in domains)):
            return "~".join(domain.superfamily or "?" for domain in domains)
        return None

    @property
    def label(self) -> str:
        """The name of this chain in messages."""
        return f"{self.source.label}, chain {self.chain_name}" if self.chain_name else self.source.label

    @property
    def _all_domains(self) -> tuple[Domain, ...]:
        return self.segmentation.domains if self.segmentation else ()

    def domain_id(self, number: int) -> str:
        """Return the id of the domain with the 1-based `number`, such as `3hsy_A_01`. It is the stem of its file."""
        return f"{to_file_stem(self.unique_id)}_{number:02}"

    def to_failure(self, error: FoldcutError) -> Self:
        """Return this result with `error`, prefixed with the input's name, instead of a segmentation."""
        return replace(self, segmentation=None, error=error.about(self.label))

    def as_dict(self) -> dict[str, Any]:
        """Return the chain table's row. `pandas.DataFrame` accepts a list of them."""
        return build_chain_record(self)

    def domain_rows(self) -> list[dict[str, Any]]:
        """Return the domain table's rows, with `segments` and `author_segments`. Annotations need `annotate`."""
        return build_domain_records(self)

    def svg(self) -> str:
        """Return the domain diagram and its legend as SVG. Raises InputError if the input failed."""
        from foldcut.report.figure import render_figure

        return render_figure(self)

    def save_svg(self, path: str | Path) -> None:
        """Write the domain diagram to the SVG file `path`."""
        Path(path).write_text(self.svg(), encoding="utf-8")

    def _repr_svg_(self) -> str | None:
        return self.svg() if self.segmentation else None
