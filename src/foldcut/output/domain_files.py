"""Builds a file for each domain or rigid group: its atoms in their original numbering, or its sequence."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from foldcut.core.arrays import find_true_runs
from foldcut.core.contacts import find_disulfide_bonds
from foldcut.core.domains import Domain
from foldcut.core.envelope import DomainFile, Envelope
from foldcut.core.options import PredictionOptions
from foldcut.core.result import Result
from foldcut.core.text import to_file_stem
from foldcut.errors import InputError
from foldcut.io.sources import FragmentsSource, StructureSource

from .domain_sequences import build_fasta_file

if TYPE_CHECKING:
    from .domain_structures import DomainExtractor


def add_domain_files(envelope: Envelope, options: PredictionOptions | None = None) -> None:
    """Set `envelope.domain_files` as `options` request, for the domains that pass their result's filter."""
    options, source, extractor = options or PredictionOptions(), envelope.source, None
    if isinstance(source, StructureSource | FragmentsSource):
        from .domain_structures import DomainExtractor  # Sequences do not need gemmi.

        extractor = DomainExtractor(source, options)
    for index, result in enumerate(envelope.results):
        try:
            files, notes = _build_files(result, options, extractor) if result.domains else ([], [])
        except InputError as error:
            envelope.results[index] = result.to_failure(error)
            continue
        envelope.domain_files += files
        if notes:
            envelope.results[index] = replace(result, notes=(*result.notes, *notes))


def _build_files(
    result: Result, options: PredictionOptions, extractor: DomainExtractor | None
) -> tuple[list[DomainFile], list[str]]:
    """Return the files of `result`, and notes about any that are incomplete or missing."""
    units = list(_iter_units(result, by_group=options.by_group))
    if extractor and options.domain_format != "fasta":
        notes: list[str] = []
        files = [extractor.extract_domain(result, stem, unit, notes) for stem, unit in units]
        return [file for file in files if file], notes
    if options.domain_format == "search-model":
        raise InputError("domain_format search-model needs a structure file")
    chain = result.chain
    assert chain is not None
    full_sequence = extractor.read_full_sequence(result) if extractor else None
    bonds = extractor.read_disulfide_bonds(result) if extractor else None
    if bonds is None:
        bonds = [] if chain.coordinates is None else find_disulfide_bonds(chain.sequence, chain.coordinates).tolist()
    return [build_fasta_file(result, stem, unit, options.flank, full_sequence, bonds) for stem, unit in units], []


def _iter_units(result: Result, *, by_group: bool) -> Iterator[tuple[str, Domain]]:
    """Yield the file stem and the residues of each domain of `result`, or of each rigid group if `by_group`."""
    groups = sorted({domain.group for domain in result.domains if domain.group}) if by_group else []
    if not groups:
        yield from ((result.domain_id(number), domain) for number, domain in result.numbered_domains)
        return
    assert result.chain and result.segmentation
    is_linker = result.segmentation.labels(len(result.chain)) == 0
    for group in groups:
        mask = np.zeros(len(result.chain), bool)
        mask[np.concatenate([domain.residues for domain in result.domains if domain.group == group])] = True
        for start, end in find_true_runs(is_linker):  # A linker within the group, such as a kinase's hinge, stays.
            mask[start:end] = start > 0 and end < len(mask) and mask[start - 1] and mask[end]
        yield f"{to_file_stem(result.unique_id)}_group{group:02}", Domain(tuple(find_true_runs(mask)), 1.0)
