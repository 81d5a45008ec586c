"""Merges the segmentations of a protein's overlapping fragments into one Result, in UniProt's numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import gemmi
import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.components import number_components
from foldcut.core.domains import Domain, Segmentation, build_domains, compute_mean_confidence
from foldcut.core.limits import MIN_DOMAIN_LENGTH
from foldcut.core.result import Result
from foldcut.core.windows import WindowDomains, get_central_spans, join_windows

from .grouping import FRAGMENT_LENGTH


def merge_fragments(fragments: Sequence[Result]) -> Result:
    """Return one Result from the sorted, overlapping `fragments`.

    Each domain has the coordinates and the superfamily fields of one fragment. If the fragments have rigid groups,
    domains that share one in any fragment share one in the result.
    """
    if failed := next((result for result in fragments if result.error), None):
        return Result(failed.source, error=failed.error)
    chains = [result.chain for result in fragments if result.chain]
    segmentations = [result.segmentation for result in fragments if result.segmentation]
    spans = [(chain.residue_number(0) - 1, chain.residue_number(len(chain) - 1)) for chain in chains]
    notes: tuple[str, ...] = ()
    if len(chains[-1]) == FRAGMENT_LENGTH:
        notes = (
            f"the last fragment is of full length, so one is missing if it has more than {spans[-1][1]:,} residues",
        )
    if len(fragments) == 1:
        return replace(fragments[0], notes=notes)

    windows = [
        WindowDomains(
            span, segmentation.labels(len(chain)), np.array([domain.confidence for domain in segmentation.domains])
        )
        for span, chain, segmentation in zip(spans, chains, segmentations, strict=True)
    ]
    domains = build_domains(*join_windows(windows, MIN_DOMAIN_LENGTH))
    fragment_indices = np.repeat(np.arange(len(spans)), [end - start for start, end in get_central_spans(spans)])
    annotated_domains = []
    for domain in domains:
        best_index, residues = find_best_fragment(domain, spans), domain.residues
        fragment_indices[residues[(residues >= spans[best_index][0]) & (residues < spans[best_index][1])]] = best_index
        original = _find_original(domain, windows[best_index], segmentations[best_index]) or domain
        annotated_domains.append(replace(original, segments=domain.segments, confidence=domain.confidence))

    first = segmentations[0]
    group_source = first.group_source
    if group_source:
        groups = number_components(len(domains), _iter_group_edges(domains, windows, segmentations))
        annotated_domains = [replace(domain, group=groups[index]) for index, domain in enumerate(annotated_domains)]
        if any(segmentation.group_source != group_source for segmentation in segmentations):
            group_source = "contacts"
    segmentation = Segmentation(
        tuple(annotated_domains),
        compute_mean_confidence(domains),
        first.method,
        first.feature_sources,
        library=first.library,
        group_source=group_source,
    )
    chain = _stitch_chains(chains, spans, fragment_indices)
    return replace(fragments[0], chain=chain, segmentation=segmentation, notes=notes)


def find_best_fragment(domain: Domain, spans: Sequence[Segment]) -> int:
    """Return the index of the span in `spans` in which `domain` is farthest from either end."""
    first, last = domain.segments[0][0], domain.segments[-1][1]
    return int(np.argmax([min(first - start, end - last) for start, end in spans]))


def _find_original(domain: Domain, window: WindowDomains, segmentation: Segmentation) -> Domain | None:
    """Return the domain of one fragment's `segmentation` that has most of the merged `domain`'s residues there."""
    (start, end), residues = window.span, domain.residues
    label = np.bincount(window.labels[residues[(residues >= start) & (residues < end)] - start], minlength=1).argmax()
    return segmentation.domains[label - 1] if label else None


def _iter_group_edges(
    domains: Sequence[Domain], windows: Sequence[WindowDomains], segmentations: Sequence[Segmentation]
) -> Iterator[tuple[int, int]]:
    """Yield pairs of `domains` that share a group in a fragment. A fragment does not link domains it truncates."""
    for window, segmentation in zip(windows, segmentations, strict=True):
        first_by_group: dict[int | None, int] = {}
        for index, domain in enumerate(domains):
            is_inside = window.span[0] <= domain.segments[0][0] and domain.segments[-1][1] <= window.span[1]
            if is_inside and (original := _find_original(domain, window, segmentation)):
                yield first_by_group.setdefault(original.group, index), index


def _stitch_chains(chains: Sequence[Chain], spans: Sequence[Segment], fragment_indices: Ints) -> Chain:
    """Return one chain, with each residue from the fragment in `fragment_indices`, superposed on its predecessor."""
    length = spans[-1][1]
    residue_codes, coordinates, plddt = np.zeros(length, "S1"), np.zeros((length, 3)), np.zeros(length)
    previous: Floats = np.zeros((0, 3))
    for index, (chain, (start, end)) in enumerate(zip(chains, spans, strict=True)):
        fragment_coordinates = np.asarray(chain.coordinates)
        if index:
            overlap_length = spans[index - 1][1] - start
            fragment_coordinates = _superpose(
                fragment_coordinates, fragment_coordinates[:overlap_length], previous[-overlap_length:]
            )
        mask = fragment_indices[start:end] == index
        residue_codes[start:end] = list(chain.sequence)
        coordinates[start:end][mask] = fragment_coordinates[mask]
        plddt[start:end][mask] = 0 if chain.plddt is None else chain.plddt[mask]
        previous = fragment_coordinates
    first = chains[0]
    return Chain(
        first.id, residue_codes.tobytes().decode(), first.name, coordinates, plddt=plddt, accession=first.accession
    )


def _superpose(coordinates: Floats, moving: Floats, fixed: Floats) -> Floats:
    """Return `coordinates` under the rigid transform that best fits `moving` to `fixed`."""
    targets, sources = ([gemmi.Position(*point) for point in points.tolist()] for points in (fixed, moving))
    transform = gemmi.superpose_positions(targets, sources).transform
    return np.asarray(coordinates @ np.array(transform.mat.tolist()).T + transform.vec.tolist())
