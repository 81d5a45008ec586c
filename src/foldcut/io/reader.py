"""Reads a source into one Result for each chain, with its chain or its error and no segmentation yet."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from string import ascii_uppercase

from foldcut.core.chain import Chain
from foldcut.core.result import Result
from foldcut.core.source import Source
from foldcut.errors import InputError

from .sequence_text import CHAIN_SEPARATOR, clean_sequence
from .sources import ChainSource, FailedSource, RecordSource, StructureSource

_MAX_JOINED_CHAINS = 1000


def read_source(
    source: Source, chains: Sequence[str] = (), plddt: str = "auto", *, with_pae: bool = False
) -> list[Result]:
    """Return a Result for each chain of `source`, or one failed Result.

    `chains` selects a structure's chains by name. `plddt` (auto, yes or no) says whether its B-factors are pLDDT.
    `with_pae` also reads its PAE file, if it has one.
    """
    try:
        if isinstance(source, ChainSource):
            return [Result(source, source.chain.name, source.chain)]
        if isinstance(source, RecordSource):
            return _read_record(source)
        if isinstance(source, StructureSource):
            return _read_structure(source, chains, plddt, with_pae)
        assert isinstance(source, FailedSource)
        raise InputError(source.reason)
    except InputError as error:
        return [Result(source).to_failure(error)]


def _read_record(source: RecordSource) -> list[Result]:
    """Return a Result for each chain of `source`. A complex's chains are named A, B and so on."""
    texts = [text for text in CHAIN_SEPARATOR.split(source.text) if text.strip()] or [""]
    if len(texts) > _MAX_JOINED_CHAINS:
        raise InputError(f"the record joins {len(texts):,} chains, over the limit of {_MAX_JOINED_CHAINS:,}")

    def build_chain(text: str, name: str) -> Chain:
        accession = "" if name else source.accession
        return Chain(source.id, clean_sequence(text), name, features=source.features, accession=accession)

    names = [""] if len(texts) == 1 else [_format_chain_name(index) for index in range(len(texts))]
    return [
        _attach_chain(Result(source, name, chain_index=index), partial(build_chain, text, name))
        for index, (text, name) in enumerate(zip(texts, names, strict=True))
    ]


def _format_chain_name(index: int) -> str:
    cycle, letter = divmod(index, len(ascii_uppercase))
    return ascii_uppercase[letter] + str(cycle or "")


def _read_structure(source: StructureSource, selected_names: Sequence[str], plddt: str, with_pae: bool) -> list[Result]:
    from .structure import StructureFile  # gemmi is not needed for sequences

    file = StructureFile(source)
    with_plddt = file.has_plddt() if plddt == "auto" else plddt == "yes"
    names = file.chain_names
    counts, results = Counter(names), []
    for index, name in enumerate(names):
        if not selected_names or name in selected_names:
            alias = f"{name}~{index + 1}".lstrip("~") if counts[name] > 1 else ""
            result = Result(source, name, chain_index=index, chain_alias=alias)
            results.append(
                _attach_chain(result, partial(file.read_chain, index, with_plddt=with_plddt, with_pae=with_pae))
            )
    for name in dict.fromkeys(selected_names):
        if name not in counts:
            available_names = ", ".join(chain_name or "(blank)" for chain_name in names[:30])
            results.append(
                Result(source, name).to_failure(
                    InputError(f"there is no protein chain named {name!r}; the file has {available_names}")
                )
            )
    return results


def _attach_chain(result: Result, build_chain: Callable[[], Chain]) -> Result:
    try:
        return replace(result, chain=build_chain())
    except InputError as error:
        return result.to_failure(error)
