"""Groups the overlapping fragments into which AlphaFold DB splits a protein of over 2,700 residues."""

import logging
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import IO, TYPE_CHECKING

import numpy as np

from foldcut.core.chain import Chain
from foldcut.core.result import Result
from foldcut.core.source import Source
from foldcut.errors import InputError
from foldcut.io.format_detection import ALPHAFOLD_DB_ID
from foldcut.io.sources import BytesSource, FailedSource, FileSource, FragmentsSource, StructureSource

if TYPE_CHECKING:
    from foldcut.io.structure import StructureFile

FRAGMENT_LENGTH, FRAGMENT_STEP = 1400, 200

_FRAGMENT_STRIDE = 3  # fragments that overlap by 800 residues hold nearly any domain whole

log = logging.getLogger(__name__)


def warn_about_fragments(sources: Iterable[Source]) -> Iterator[Source]:
    """Yield `sources` unchanged, and log one warning at the first fragment after F1."""
    has_warned = False
    for source in sources:
        if not has_warned and "-F1-" not in source.id and ALPHAFOLD_DB_ID.fullmatch(source.id):
            log.warning("%s is a fragment of a long protein; --join-fragments gives one row for it all", source.name)
            has_warned = True
        yield source


def group_fragments(sources: Iterable[Source]) -> Iterator[Source]:
    """Yield the non-fragment `sources` in order, then one source for each fragmented protein."""
    proteins: dict[str, dict[int, StructureSource]] = defaultdict(dict)
    spool = _Spool()
    for source in sources:
        match = ALPHAFOLD_DB_ID.fullmatch(source.id)
        if match and isinstance(source, StructureSource) and (match["fragment"] != "1" or _has_fragment_length(source)):
            # The name without the fragment's number or the format, so a copy in another directory stays separate.
            protein = source.name[: source.name.rfind(source.id)] + source.id.replace(f"-F{match['fragment']}-", "-")
            proteins[protein].setdefault(int(match["fragment"]), spool.store(source))
        else:
            yield source
    for name in sorted(proteins):
        yield _build_protein_source(name, proteins[name])


def read_fragments(
    source: FragmentsSource, chains: Sequence[str], plddt: str, *, with_pae: bool = False
) -> list[Result]:
    """Return a Result in UniProt's numbers for each covering fragment of `source`, or one failed Result.

    `chains`, `plddt` and `with_pae` are as in `read_source`. Fragments that are not sorted by name are all read, sorted
    by the ranges in their headers, and checked against each other.
    """
    try:
        fragments = select_covering_fragments(source) if source.is_sorted else source.fragments
        fragment_chains = [_read_fragment(*fragment, chains, plddt, with_pae) for fragment in fragments]
        fragment_chains.sort(key=lambda chain: chain.residue_number(0))
        _check_overlaps(fragment_chains)
        if not source.is_sorted:
            fragment_chains = _select_covering(fragment_chains)
            _check_overlaps(fragment_chains)
    except InputError as error:
        return [Result(source).to_failure(error)]
    return [Result(source, chain.name, replace(chain, id=source.id)) for chain in fragment_chains]


def _read_fragment(number: int, source: StructureSource, chains: Sequence[str], plddt: str, with_pae: bool) -> Chain:
    from foldcut.io.structure import StructureFile

    try:
        file = StructureFile(source)
        if chains and file.chain_names[0] not in chains:
            raise InputError(f"there is no protein chain named {chains[0]!r}; the file has {file.chain_names[0]}")
        chain = file.read_chain(
            0, with_plddt=file.has_plddt() if plddt == "auto" else plddt == "yes", with_pae=with_pae
        )
    except InputError as error:
        raise error.about(f"fragment F{number}") from None
    return replace(chain, numbers=get_fragment_offset(number, file) + 1 + np.arange(len(chain)))


def _check_overlaps(chains: Sequence[Chain]) -> None:
    """Raise InputError unless the sorted `chains` start at residue 1, and each continues the one before."""
    if (first_number := chains[0].residue_number(0)) != 1:
        raise InputError(f"the first fragment starts at residue {first_number}, expected 1")
    for previous, chain in pairwise(chains):
        start = chain.residue_number(0)
        offset = start - previous.residue_number(0)
        if not 0 < offset < len(previous):
            raise InputError(f"a fragment is missing or repeated before the one that starts at residue {start}")
        if not chain.sequence.startswith(previous.sequence[offset:]):
            raise InputError(f"the fragments disagree on the sequence from residue {start}; are they in order?")


def get_fragment_offset(number: int, file: StructureFile) -> int:
    """Return the number of residues before fragment `number`, from the header of `file` or else from `number`."""
    uniprot_range = file.get_uniprot_range(0)
    return uniprot_range.first - 1 if uniprot_range and uniprot_range.first else FRAGMENT_STEP * (number - 1)


def select_covering_fragments(source: FragmentsSource) -> list[tuple[int, StructureSource]]:
    """Return the (number, fragment) pairs of `source` that are read: every third, and the last."""
    return _select_covering(source.fragments)


def _select_covering[Item](items: Sequence[Item]) -> list[Item]:
    return [*items[:-1:_FRAGMENT_STRIDE], items[-1]]


def _has_fragment_length(source: StructureSource) -> bool:
    """Return whether `source` has exactly 1,400 residues. Every entry is named F1, but only these have an F2."""
    from foldcut.io.structure import StructureFile

    try:
        return len(StructureFile(source).read_chain(0, with_plddt=False)) == FRAGMENT_LENGTH
    except InputError:
        return False


def _build_protein_source(name: str, fragments: dict[int, StructureSource]) -> Source:
    if list(fragments) == [1]:  # It may be the whole protein, so it keeps its name.
        return FragmentsSource(fragments[1].name, fragments[1].id, tuple(fragments.items()), is_sorted=True)
    id = name[name.rfind("AF-") :]
    if missing := [number for number in range(1, max(fragments)) if number not in fragments]:
        missing_names = ", ".join(f"F{number}" for number in missing[:20]) + (", ..." if len(missing) > 20 else "")
        return FailedSource(name, id, f"the fragments cannot be joined without {missing_names}, which the inputs lack")
    return FragmentsSource(name, id, tuple(sorted(fragments.items())), is_sorted=True)


class _Spool:
    """Moves in-memory sources to a temporary file, which is deleted with the last source that refers to it."""

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.NamedTemporaryFile(prefix="foldcut-fragments-")  # noqa: SIM115
        weakref.finalize(self, file.close)  # Unlike the file's own finaliser, this also runs at exit.
        return file

    def store(self, source: StructureSource) -> StructureSource:
        if not isinstance(source, BytesSource):
            return source
        pae_file = source.pae_file and self.store(source.pae_file)
        offset = self._file.tell()
        self._file.write(source.content)
        self._file.flush()
        stored = FileSource(
            source.name,
            source.id,
            source.size,
            self._file.name,
            offset,
            is_foldcomp=source.is_foldcomp,
            pae_file=pae_file,
        )
        weakref.finalize(stored, id, self)  # keeps the spool alive as long as the source
        return stored
