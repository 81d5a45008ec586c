"""Scoring and comparing results."""

import numpy as np

from foldcut.core.chopping import parse_chopping
from foldcut.evaluation.metrics import score_chain


def compute_iou(result, chopping):
    length = len(result.chain)
    return score_chain(parse_chopping(chopping, length), result.segmentation.labels(length))["iou"]


def compute_fraction_in_domains(result, first, last):
    """Return the fraction of residues `first` to `last` (1-based) that are in a domain."""
    return np.mean(result.segmentation.labels(len(result.chain))[first - 1 : last] > 0)


def count_region_residues(result, kind):
    """Return the number of residues in regions of this `kind`."""
    return sum(region.segment[1] - region.segment[0] for region in result.segmentation.regions if region.kind == kind)


def summarise_results(results):
    return [
        (result.id, result.chain_name, result.chopping, result.segmentation, str(result.error)) for result in results
    ]
