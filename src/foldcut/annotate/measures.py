"""The measures of a domain, all from its C-alphas and their pLDDT."""

from dataclasses import replace
from typing import Any

import numpy as np

from foldcut.core.chain import Chain
from foldcut.core.contacts import compute_mean_contacts
from foldcut.core.domains import DOMAIN_COLUMNS, Domain

from .secondary_structure import SecondaryStructure, find_element_midpoints


def set_domain_fields(domain: Domain, **values: Any) -> Domain:
    """Return `domain` with the fields in `values`, rounded as DOMAIN_COLUMNS says so that all outputs agree."""
    for name, value in values.items():
        if name in DOMAIN_COLUMNS and value is not None and (digits := DOMAIN_COLUMNS[name]["digits"]):
            values[name] = round(float(value), digits)
    return replace(domain, **values)


def add_mean_plddt(domains: tuple[Domain, ...], chain: Chain) -> tuple[Domain, ...]:
    """Return `domains` with their mean pLDDT, or unchanged if `chain` has none."""
    if (plddt := chain.plddt) is None:
        return domains
    sums = [sum(float(plddt[start:end].sum()) for start, end in domain.segments) for domain in domains]
    return tuple(
        set_domain_fields(domain, mean_plddt=total / len(domain)) for domain, total in zip(domains, sums, strict=True)
    )


def add_shape_measures(domains: tuple[Domain, ...], chain: Chain, structure: SecondaryStructure) -> tuple[Domain, ...]:
    """Return `domains` with radius of gyration and contacts from `chain`, and element counts from `structure`."""
    coordinates = np.asarray(chain.coordinates)
    helices, strands = find_element_midpoints(structure)

    def measure_domain(domain: Domain) -> Domain:
        residues = domain.residues
        domain_coordinates = coordinates[residues]
        centred = domain_coordinates - domain_coordinates.mean(0)
        return set_domain_fields(
            domain,
            radius_of_gyration=(np.vdot(centred, centred) / len(domain_coordinates)) ** 0.5,
            long_range_contacts=compute_mean_contacts(coordinates, residues, residues),
            helices=sum(start <= midpoint < end for midpoint in helices for start, end in domain.segments),
            strands=sum(start <= midpoint < end for midpoint in strands for start, end in domain.segments),
        )

    return tuple(map(measure_domain, domains))
