"""Results with fixed segmentations, so that report tests depend on no trained model."""

from dataclasses import replace

import numpy as np

from foldcut.annotate.superfamily.cath import get_aliases, get_superfamily_name
from foldcut.core.details import Details
from foldcut.core.domains import Alternative, Domain, Region, Segmentation
from foldcut.core.result import Result
from foldcut.core.source import Source
from foldcut.report.page import Report

from support.inputs import build_polyubiquitin, read_inputs
from support.paths import DATA

HTML_INJECTION = "<img src=x onerror=alert(1)>&\"'"
UBIQUITIN_LIKE, IMMUNOGLOBULINS, CUB = "3.10.20.90", "2.60.40.10", "2.60.120.290"


def add_segmentation(result, *domains, confidence=0.9, superfamily=None, **fields):
    """Return `result` with a segmentation into `domains`, each a list of segments."""
    domains = tuple(Domain(tuple(segments), confidence, superfamily) for segments in domains)
    return replace(result, segmentation=Segmentation(domains, confidence, "structnet-test", **fields))


def set_domain_fields(result, *fields_by_domain, **segmentation_fields):
    """Return `result` with each domain updated from its dictionary in `fields_by_domain`."""
    domains = tuple(replace(domain, **fields) for domain, fields in zip(result.domains, fields_by_domain, strict=True))
    return replace(result, segmentation=replace(result.segmentation, domains=domains, **segmentation_fields))


def build_result(chain, directory="models"):
    return Result(Source(f"{directory}/{chain.id}.pdb", chain.id), chain.name, chain)


def build_polyubiquitin_result(count):
    """Return a result with `count` domains of 73 residues, each followed by 7 masked, disordered residues."""
    chain, _ = build_polyubiquitin(count, linker=7)
    starts = range(0, len(chain), 80)
    linkers = tuple((start + 73, start + 80) for start in starts)
    return add_segmentation(
        build_result(chain),
        *([(start, start + 73)] for start in starts),
        superfamily=UBIQUITIN_LIKE,
        regions=tuple(Region(linker, "disordered") for linker in linkers),
        alternatives=(Alternative((((0, len(chain)),),), 0.4),),
        details=Details(np.full(len(chain), 0.25), 0.5, np.eye(4), unseen=linkers),
    )


def build_partly_classified_result():
    """Return a result whose domains have a superfamily, only a topology, and only a best hit, in that order."""
    superfamily = {
        "superfamily_confidence": 0.98,
        "superfamily_name": get_superfamily_name(UBIQUITIN_LIKE),
        "superfamily_aliases": get_aliases(UBIQUITIN_LIKE),
    }
    best_hit = {"superfamily": None, "nearest": "1sfpA00", "nearest_superfamily": CUB, "nearest_confidence": 0.31}
    return set_domain_fields(
        build_polyubiquitin_result(3),
        superfamily | {"group": 1, "radius_of_gyration": 11.0},
        best_hit | {"group": 1, "topology": "2.60.40", "topology_confidence": 0.91},
        best_hit | {"group": 2},
        group_source="pae",
    )


def build_methylase_result():
    """Return a result that was read from a file, and so has a backbone and viewer commands."""
    return add_segmentation(read_inputs(DATA / "3mht.pdb.gz")[0], [(0, 186), (284, 327)], [(186, 284)])


def render_report(*results):
    report = Report()
    for result in results:
        report.add([result])
    return report.render()
