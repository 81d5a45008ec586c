"""Masks a predicted structure's disorder, by pLDDT and by contacts, before the network sees the chain."""

from dataclasses import dataclass

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, find_true_runs
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.contacts import compute_mean_contacts, find_contact_partners, subsample_positions


@dataclass(frozen=True)
class PlddtMaskSettings:
    """The mask's constants. Lengths are in residues."""

    smoothing_window: int = 5
    min_threshold: float = 50.0
    max_threshold: float = 70.0
    threshold_below_max: float = 20.0
    """The pLDDT threshold is the highest smoothed pLDDT minus this, clamped to the two above."""
    min_packed_plddt: float = 60.0
    min_packed_contacts: float = 5.0
    """A run under the threshold stays if its mean pLDDT and its contacts per residue reach these two."""
    min_disorder_length: int = 10
    min_region_length: int = 12
    min_region_contacts_per_residue: float = 2.0
    sufficient_region_contacts: int = 120
    max_low_contact_length: int = 300
    """An ordered region up to this long is masked if it reaches neither number of contacts."""
    min_interface_contacts: int = 20
    """Regions with fewer contacts between them share no domain."""
    max_partner_separation: int = 1400
    """Contacts are searched this far along the chain, which is the network's longest window."""


_DEFAULT_SETTINGS = PlddtMaskSettings()


def mark_ordered_residues(chain: Chain, settings: PlddtMaskSettings = _DEFAULT_SETTINGS) -> Bools:
    """Return a mask of the residues of `chain` that `find_ordered_parts` keeps with `settings`."""
    is_ordered = np.zeros(len(chain), bool)
    for part in find_ordered_parts(chain, settings):
        is_ordered[part] = True
    return is_ordered


def find_ordered_parts(chain: Chain, settings: PlddtMaskSettings = _DEFAULT_SETTINGS) -> list[Ints]:
    """Return the positions of the ordered residues of `chain` by `settings`, in parts that share no domain.

    Ordered regions that are in contact form one part. A low-contact region, such as a membrane anchor, is masked unless
    there is no other. A chain without pLDDT is one part.
    """
    if chain.plddt is None:
        return [np.arange(len(chain))]
    coordinates = np.asarray(chain.coordinates)
    is_confident = _mark_confident_residues(chain.plddt, coordinates, settings)
    regions = find_true_runs(is_confident)
    if len(regions) <= 1:
        return [np.arange(*region) for region in regions]
    contacts = _count_region_contacts(coordinates, is_confident, regions, settings)
    is_packed = _mark_packed_regions(contacts, np.array([end - start for start, end in regions]), settings)
    has_interface = (np.maximum(contacts, contacts.T) >= settings.min_interface_contacts).tolist()

    parts: list[list[int]] = []
    for index in is_packed.nonzero()[0].tolist():
        adjacent = [part for part in parts if any(has_interface[index][other] for other in part)]
        parts = [part for part in parts if part not in adjacent]
        parts.append([*sorted(other for part in adjacent for other in part), index])
    return [np.concatenate([np.arange(*regions[index]) for index in part]) for part in sorted(parts)]


def _mark_confident_residues(plddt: Floats, coordinates: Floats, settings: PlddtMaskSettings) -> Bools:
    window = settings.smoothing_window
    padded = np.concatenate([plddt[:1].repeat(window // 2), plddt, plddt[-1:].repeat(window // 2)])
    smoothed = np.convolve(padded, np.full(window, 1 / window), "valid")
    # A prediction that is nowhere confident may still have a fold, so the threshold follows its maximum.
    threshold = min(max(smoothed.max() - settings.threshold_below_max, settings.min_threshold), settings.max_threshold)
    is_confident: Bools = smoothed >= threshold
    is_candidate = smoothed >= settings.min_threshold
    for start, end in find_true_runs(is_candidate & ~is_confident):
        if end - start >= settings.min_disorder_length and smoothed[start:end].mean() >= settings.min_packed_plddt:
            sample = subsample_positions(np.arange(start, end))
            contacts = compute_mean_contacts(coordinates, sample, _find_partners(is_candidate, start, end, settings))
            is_confident[start:end] = contacts >= settings.min_packed_contacts
    for start, end in find_true_runs(~is_confident):
        if end - start < settings.min_disorder_length and start > 0 and end < len(plddt):
            is_confident[start:end] = True
    for start, end in find_true_runs(is_confident):
        if end - start < settings.min_region_length:
            is_confident[start:end] = False
    return is_confident


def _find_partners(is_partner: Bools, start: int, end: int, settings: PlddtMaskSettings) -> Ints:
    """Return the positions in `is_partner` that are near enough along the chain to the region `start:end`."""
    first = max(start - settings.max_partner_separation, 0)
    return first + is_partner[first : end + settings.max_partner_separation].nonzero()[0]


def _count_region_contacts(
    coordinates: Floats, is_confident: Bools, regions: list[Segment], settings: PlddtMaskSettings
) -> Floats:
    """Estimate the contacts between all `regions` (regions x regions), from a sample of each row's residues."""
    ends = np.array([end for _, end in regions])
    contacts = np.empty((len(regions), len(regions)))
    for row, (start, end) in zip(contacts, regions, strict=True):
        sample = subsample_positions(np.arange(start, end))
        partners = find_contact_partners(coordinates, sample, _find_partners(is_confident, start, end, settings))
        counts = np.bincount(ends.searchsorted(partners, side="right"), minlength=len(regions))
        row[:] = counts * ((end - start) / len(sample))
    return contacts


def _mark_packed_regions(contacts: Floats, lengths: Ints, settings: PlddtMaskSettings) -> Bools:
    """Drop low-contact regions repeatedly, since dropping one takes contacts from the others."""
    required = np.minimum(settings.min_region_contacts_per_residue * lengths, settings.sufficient_region_contacts)
    required *= lengths <= settings.max_low_contact_length
    keep_mask = np.ones(len(lengths), bool)
    while True:
        is_packed = keep_mask & (contacts @ keep_mask >= required)
        if np.count_nonzero(is_packed) in (0, np.count_nonzero(keep_mask)):
            return keep_mask
        keep_mask = is_packed
