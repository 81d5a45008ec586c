"""Adds the annotations that need no trained model, so that a gRPC client computes them locally."""

from dataclasses import replace

import numpy as np

from foldcut.core.chain import Chain
from foldcut.core.domains import Segmentation

from .measures import add_shape_measures
from .regions import find_regions
from .secondary_structure import assign_secondary_structure


def add_measures_and_regions(segmentation: Segmentation, chain: Chain) -> Segmentation:
    """Return `segmentation` with its domains' shape measures and the non-domain regions of `chain`."""
    domains, secondary_structure = segmentation.domains, None
    if chain.coordinates is not None:
        secondary_structure = assign_secondary_structure(np.asarray(chain.coordinates))
        domains = add_shape_measures(domains, chain, secondary_structure)
    return replace(segmentation, domains=domains, regions=find_regions(chain, domains, secondary_structure))
