"""Chain: a protein chain and its author's residue numbering."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import md5
from itertools import pairwise

import numpy as np

from foldcut.errors import InputError

from .arrays import Floats, Ints
from .chopping import Segment, format_chopping, format_residue_name
from .features import Features
from .limits import check_length

_MAX_COORDINATE = 1e5  # angstroms


def compute_md5(sequence: str) -> str:
    """Return the MD5 hex digest of `sequence`."""
    return md5(sequence.encode(), usedforsecurity=False).hexdigest()


@dataclass(frozen=True, eq=False)
class Chain:
    """A protein chain. A structure's sequence is its observed residues.

    Construct one to segment coordinates that are already in memory. Positions are 0-based.

    >>> chain = Chain("mine", "mkv", coordinates=[[0, 0, 0], [3.8, 0, 0], [5, 3.6, 0]], numbers=[7, 8, 9])
    >>> chain.sequence, len(chain), chain.residue_name(0)
    ('MKV', 3, '7')
    """

    id: str
    sequence: str
    name: str = ""
    """The author's chain name; empty for a sequence."""
    coordinates: Floats | None = field(default=None, repr=False)
    """L x 3 C-alpha positions, in angstroms."""
    numbers: Ints | None = field(default=None, repr=False)
    """The author's residue numbers; 1..L if absent."""
    insertion_codes: str = field(default="", repr=False)
    """One character per residue, with a space for none; empty if no residue has one."""
    plddt: Floats | None = field(default=None, repr=False)
    """One value per residue, from 0 to 100."""
    features: Features = field(default=Features(), repr=False)
    """The parts of DistDom's inputs that are known."""
    accession: str = ""
    """The UniProt accession, if the input has one."""
    pae: Floats | None = field(default=None, repr=False)
    """The L x L predicted aligned error, in angstroms, by which domains are grouped."""

    def __post_init__(self) -> None:
        length = len(self.sequence)
        check_length(length)
        if not (self.sequence.isascii() and self.sequence.isalpha()):
            raise InputError(f"sequence must be one or more ASCII letters, got {self.sequence[:40]!r}")
        object.__setattr__(self, "sequence", self.sequence.upper())
        for name, dtype, shape in (
            ("coordinates", np.float32, (length, 3)),
            ("numbers", np.int32, (length,)),
            ("plddt", np.float32, (length,)),
            ("pae", np.float32, (length, length)),
        ):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, values := np.asarray(getattr(self, name), dtype))
                if values.shape != shape:
                    raise InputError(f"{name} must have shape {shape} for {length} residues, got {values.shape}")
        if len(self.insertion_codes) not in (0, length):
            raise InputError(f"insertion_codes must have length 0 or {length}, got {len(self.insertion_codes)}")
        if self.coordinates is not None and not np.abs(self.coordinates).max() < _MAX_COORDINATE:
            first = self.residue_name(int((np.abs(self.coordinates) < _MAX_COORDINATE).all(1).argmin()))
            raise InputError(f"the coordinates of residue {first} are NaN, infinite or out of range")
        if self.pae is not None and not 0 <= self.pae.min() <= self.pae.max() < np.inf:
            raise InputError(f"pae must be finite and at least 0, got {self.pae.min():g} to {self.pae.max():g}")
        if self.plddt is not None:
            if not (self.plddt.min() >= 0 and self.plddt.max() <= 100):
                raise InputError(f"plddt must be in [0, 100], got {self.plddt.min():g} to {self.plddt.max():g}")
            if self.plddt.max() <= 1:  # ESMFold's scale; all zeros means no pLDDT
                object.__setattr__(self, "plddt", self.plddt * 100 if self.plddt.any() else None)

    def __len__(self) -> int:
        return len(self.sequence)

    @property
    def sequence_md5(self) -> str:
        """The MD5 hex digest of the upper-case sequence, as in UniParc and TED."""
        return compute_md5(self.sequence)

    def residue_number(self, position: int) -> int:
        """Return the author's number, without insertion code, of the residue at the 0-based `position`."""
        return position + 1 if self.numbers is None else int(self.numbers[position])

    def residue_name(self, position: int) -> str:
        """Return the author's label, such as `-3` or `52(A)`, of the residue at the 0-based `position`."""
        return format_residue_name(self.residue_number(position), self.insertion_codes[position : position + 1])

    def get_author_range(self, segment: Segment) -> tuple[str, str]:
        """Return the author's labels of the first and last residues of the half-open `segment`."""
        return self.residue_name(segment[0]), self.residue_name(segment[1] - 1)

    def split_at_numbering_breaks(self, segments: tuple[Segment, ...]) -> list[Segment]:
        """Return `segments` split at numbering breaks, so that no part's author range includes another residue."""
        pieces: list[Segment] = []
        for start, end in segments:
            pieces += pairwise([start, *(index for index in self._numbering_breaks if start < index < end), end])
        return pieces

    def format_chopping(self, *domains: tuple[Segment, ...]) -> str:
        """Return the chopping in author numbers for `domains`, each of which is a tuple of segments."""
        return format_chopping(
            map(self.get_author_range, self.split_at_numbering_breaks(segments)) for segments in domains
        )

    @cached_property
    def _numbering_breaks(self) -> list[int]:
        """The positions whose residue does not directly follow the previous one in number order, as in a fusion."""
        if self.numbers is None or (self.numbers[1:] >= self.numbers[:-1]).all():
            return []
        is_break = np.diff(self.numbers.argsort(kind="stable").argsort()) != 1
        if self.insertion_codes:
            # An insertion code may have a series of its own, as a propeptide's 1X to 4X before the enzyme's 2, 3, 4.
            codes = np.array(list(self.insertion_codes))
            is_break &= (np.diff(np.lexsort((self.numbers, codes)).argsort()) != 1) | (codes[1:] != codes[:-1])
        return list((is_break.nonzero()[0] + 1).tolist())
