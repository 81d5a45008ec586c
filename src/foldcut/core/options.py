"""PredictionOptions: what is requested for each input. One value travels from the entry point to the worker."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from foldcut.errors import SetupError

from .config import PLDDT_CHOICES, check_choice

PathLike = str | os.PathLike[str]
OptionKind = Literal["flag", "text", "list", "count", "size", "number", "file", "directory", "new directory", "prefix"]

DOMAIN_FORMATS = ("same", "fasta", "search-model")


class OptionSpec(NamedTuple):
    """How an option is presented, both as a keyword parameter and as a command-line flag."""

    group: str
    """The heading that `--help` lists the flag under."""
    default: Any
    help: str
    kind: OptionKind | Sequence[str]
    """The type of value, or a sequence of choices."""
    flag: str | None = ""
    """The flag's spellings, if they differ from the option's name. None if the option has no flag."""
    metavar: str | None = None
    maximum: float | None = None


def declare_option[Value](
    group: str, default: Value, help: str, kind: OptionKind | Sequence[str], **spec: Any
) -> Value:
    """Return a dataclass field that carries the OptionSpec made of `group`, `default`, `help`, `kind` and `spec`."""
    return field(default=default, metadata={"spec": OptionSpec(group, default, help, kind, **spec)})


_domain_option, _reading_option = partial(declare_option, "Domains"), partial(declare_option, "Reading")


@dataclass(frozen=True)
class PredictionOptions:
    """What to read, predict and annotate for each input. An invalid value raises SetupError."""

    # foldcut.options adds the help and the choices, from the method registry.
    method: str | None = declare_option("Method", None, "", "text")
    _: KW_ONLY
    annotate: bool = _domain_option(
        False,
        "Also classify and measure each domain, and give each chain's regions and alternatives.",
        "flag",
        flag=None,
    )
    names: bool = _domain_option(True, "Classify the domains when annotating, which takes most of its time.", "flag")
    domains: int | None = _domain_option(
        None, "Segment each chain into this many domains, or the nearest possible number.", "count", metavar="N"
    )
    join_fragments: bool = _domain_option(
        False, "Give one row, in UniProt's numbers, for a protein that AlphaFold DB splits into fragments.", "flag"
    )
    min_confidence: float = _domain_option(
        0.0, "List and write only the domains of this confidence or more.", "number", maximum=1
    )
    min_plddt: float = _domain_option(
        0.0, "The same for the mean pLDDT. A chain without pLDDT is not filtered.", "number", maximum=100
    )
    write_domains: PathLike | None = _domain_option(
        None, "Write each domain to a file in this directory.", "new directory"
    )
    domain_format: str = _domain_option(
        "same",
        "The domain files' format: same as the input, fasta, or search-model for molecular replacement.",
        DOMAIN_FORMATS,
    )
    flank: int = _domain_option(0, "Extend each domain file by this many residues at both ends.", "size", metavar="N")
    by_group: bool = _domain_option(False, "Write a file for each rigid group instead of each domain.", "flag")
    with_ligands: bool = _domain_option(False, "Include the bound metals and ligands in the domain files.", "flag")
    chains: str | Iterable[str] = _reading_option(
        (), "Only these chains, by the author's names. All protein chains by default.", "list", flag="--chain"
    )
    plddt: str = _reading_option("auto", "Whether the B-factors are pLDDT: auto, yes or no.", PLDDT_CHOICES)
    profiles: PathLike | None = _reading_option(
        None, "A directory of ID.a3m, .hhm, .pssm, .feat, .distances.txt or .npz, for distdom.", "directory"
    )
    details: bool = _reading_option(
        False, "Also give the boundary curve and the coarse map of residue pairs.", "flag", flag=None
    )
    alternatives: bool = True
    """Whether `annotate` includes alternative segmentations. It is internal: formats that omit them turn it off."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "chains", to_tuple(self.chains))
        object.__setattr__(self, "profiles", to_absolute_path(self.profiles))
        object.__setattr__(self, "write_domains", to_absolute_path(self.write_domains))
        check_choice("plddt", self.plddt, PLDDT_CHOICES)
        if self.domains is not None and self.domains < 1:
            raise SetupError(f"domains must be at least 1, got {self.domains}")
        if self.domains and self.join_fragments:
            raise SetupError("domains cannot be combined with join_fragments, which segments each fragment separately")
        if not 0 <= self.min_confidence <= 1:
            raise SetupError(f"min_confidence must be in [0, 1], got {self.min_confidence}")
        if not 0 <= self.min_plddt <= 100:
            raise SetupError(f"min_plddt must be in [0, 100], got {self.min_plddt}")
        check_choice("domain_format", self.domain_format, DOMAIN_FORMATS)
        if self.flank < 0:
            raise SetupError(f"flank must be at least 0, got {self.flank}")
        if self.with_ligands and self.domain_format == "fasta":
            raise SetupError("with_ligands cannot be combined with domain_format fasta")
        if not self.write_domains and (
            self.domain_format != "same" or self.flank or self.by_group or self.with_ligands
        ):
            raise SetupError("domain_format, flank, by_group and with_ligands need write_domains (--write-domains)")

    @property
    def needs_superfamilies(self) -> bool:
        """Whether the domains are to be classified."""
        return self.annotate and self.names

    @property
    def needs_alternatives(self) -> bool:
        """Whether alternative segmentations are to be searched for."""
        return self.annotate and self.alternatives

    @property
    def needs_groups(self) -> bool:
        """Whether the domains are to be assigned to rigid groups, for which a PAE file is read."""
        return self.annotate or self.by_group

    @property
    def batch_key(self) -> tuple[object, ...]:
        """Every option that `Method.predict` reads. Chains with equal keys can share one call."""
        return self.details, self.domains, self.needs_superfamilies, self.needs_alternatives


def to_absolute_path(path: PathLike | None) -> Path | None:
    """Return `path` made absolute, since workers may have another working directory, or None if it is empty."""
    return Path(path).expanduser().absolute() if path else None


def to_tuple(values: str | Iterable[str]) -> tuple[str, ...]:
    """Return `values` as a tuple, in which a single string is one item."""
    return (values,) if isinstance(values, str) else tuple(values)
