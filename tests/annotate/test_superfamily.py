import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import foldcut
from foldcut.annotate.superfamily.classifier import ClassificationQuery, load_classifier
from foldcut.annotate.superfamily.copies import find_copy_sequences
from foldcut.core.config import RuntimeConfig

from support.inputs import UBIQUITIN, read_chain, read_inputs, transform_chain
from support.paths import DATA, EXAMPLE
from support.synthetic_chains import load_single_domains

TITIN_I27 = "LIEVEKPLYGVEVFVGETAHFEIELSEPDVHGQWKLKGQPLTASPDCEIIEDGKKHILILHNCQLGMTGEVSFQAANAKSAANLKVKEL"
# In the order of the chains in known_domains.pdb.gz.
KNOWN_DOMAINS = {
    "CUB": "2.60.120.290",
    "SRCR": "3.10.250.10",
    "LDL-A": "4.10.400.10",
    "SEA": "3.30.70.960",
    "interferon-gamma": "1.20.1250.10",
    "GFP": "2.40.155.10",
    "HEAT": "1.25.10.10",
}
# By index in load_single_domains: the nanobody, L30e, L31e, L23, S10, S11, L5 and RACK1.
HOMOLOG_SUPERFAMILIES = {0: "2.60.40.10", 1: "3.30.1330.30", 2: "3.10.440.10", 4: "3.30.70.330"}
HOMOLOG_SUPERFAMILIES |= {6: "3.30.70.600", 7: "3.30.420.80", 8: "3.30.1440.10", 9: "2.130.10.10"}


@functools.cache
def load_known_domains():
    results = read_inputs(Path(__file__).parent / "data" / "known_domains.pdb.gz")
    return {name: result.chain for name, result in zip(KNOWN_DOMAINS, results, strict=True)}


def build_domain(start, end):
    return foldcut.Domain(((start, end),), 1.0)


def classify_whole_chains(chains, by_structure=True):
    queries = [
        ClassificationQuery(chain, foldcut.Segmentation((build_domain(0, len(chain)),), 1.0, ""), by_structure)
        for chain in chains
    ]
    return [result.domains[0] for result in load_classifier(RuntimeConfig("cpu")).classify_chains(queries)]


@pytest.mark.parametrize("input_kind", ["structure", "sequence"])
@pytest.mark.parametrize("name", KNOWN_DOMAINS)
def test_well_known_domains_get_their_superfamily(name, input_kind):
    (domain,) = classify_whole_chains([load_known_domains()[name]], input_kind == "structure")
    assert domain.superfamily == KNOWN_DOMAINS[name], (domain.nearest_superfamily, domain.nearest_confidence)


@pytest.mark.parametrize(("by_structure", "max_unclassified"), [(True, 1), (False, 4)])
def test_distant_homologs_get_their_superfamily_or_none(by_structure, max_unclassified):
    domains = classify_whole_chains([load_single_domains()[index] for index in HOMOLOG_SUPERFAMILIES], by_structure)
    for domain, expected in zip(domains, HOMOLOG_SUPERFAMILIES.values(), strict=True):
        assert domain.superfamily in (None, expected)
    assert sum(domain.superfamily is None for domain in domains) <= max_unclassified


def test_a_classified_domain_has_its_names_topology_and_library():
    (result,) = foldcut.predict(load_known_domains()["CUB"], annotate=True, domains=1)
    (domain,) = result.domains
    assert domain.superfamily_name == domain.nearest_name == "Spermadhesin, CUB domain"
    assert (domain.superfamily_aliases, domain.topology) == ("CUB domain", "2.60.120")
    assert domain.topology_confidence >= domain.superfamily_confidence == domain.nearest_confidence
    assert result.segmentation.library.startswith("cath-4.4-s40-")


def test_below_each_threshold_only_the_less_specific_fields_are_filled(monkeypatch):
    embedder, chains = load_classifier(RuntimeConfig("cpu"))._structure_embedder, load_single_domains()[:1]
    monkeypatch.setattr(embedder, "settings", replace(embedder.settings, threshold=1.1))
    (domain,) = classify_whole_chains(chains)
    assert (domain.superfamily, domain.superfamily_name, domain.topology) == (None, None, "2.60.40")
    embedder.settings = replace(embedder.settings, topology_threshold=1.1)
    (domain,) = classify_whole_chains(chains)
    assert (domain.topology, domain.topology_confidence) == (None, None)
    assert (domain.nearest_superfamily, domain.nearest_name) == ("2.60.40.10", "Immunoglobulins")


def test_rotation_and_a_placeholder_sequence_keep_the_superfamily_but_a_mirror_image_has_none():
    rotated = transform_chain(load_single_domains()[0], Rotation.random(rng=0).as_matrix(), 300)
    mirrored = transform_chain(load_single_domains()[8], -np.eye(3), 0)
    domains = classify_whole_chains([replace(chain, sequence="G" * len(chain)) for chain in (rotated, mirrored)])
    assert [(domain.superfamily, domain.topology) for domain in domains] == [("2.60.40.10", "2.60.40"), (None, None)]


def test_a_domains_result_does_not_depend_on_its_batch():
    chains = load_single_domains()
    assert classify_whole_chains(chains) == [classify_whole_chains([chain])[0] for chain in chains]


def test_embeddings_from_structure_and_from_sequence_are_comparable():
    ubiquitin = read_chain(DATA / "1ubi_ca.pdb.gz")
    structure, other = (domain.embedding for domain in classify_whole_chains([ubiquitin, load_single_domains()[0]]))
    sequence = classify_whole_chains([ubiquitin], by_structure=False)[0].embedding
    assert np.linalg.norm(structure) == pytest.approx(1, abs=1e-4)
    assert structure @ sequence > 0.6 > 0.4 > structure @ other


@pytest.mark.parametrize(
    ("unit", "count", "expected"),
    [(UBIQUITIN, 9, "3.10.20.90"), (TITIN_I27 + "RS", 8, "2.60.40.10")],
    ids=["UBC", "I27x8"],
)
def test_exact_copies_in_a_sequence_get_one_superfamily(unit, count, expected):
    (result,) = foldcut.predict(unit * count, annotate=True, jobs=1)
    assert [domain.superfamily for domain in result.domains] == [expected] * count
    assert len({domain.superfamily_confidence for domain in result.domains}) == 1


def test_copies_are_found_despite_shifted_boundaries_and_homologs_are_not_copies():
    mutant = UBIQUITIN[:38] + "W" + UBIQUITIN[39:]
    chain = foldcut.Chain("tandem", UBIQUITIN * 3 + mutant + TITIN_I27)
    domains = [build_domain(*segment) for segment in [(0, 72), (76, 152), (155, 233), (233, 304), (304, 393)]]
    assert find_copy_sequences(chain, domains) == [UBIQUITIN] * 3 + [None, None]
    assert find_copy_sequences(chain, domains[1:2]) == [UBIQUITIN]  # its copies are in no domain


def test_domains_are_not_classified_without_annotate():
    assert foldcut.predict(EXAMPLE)[0].domains[0].nearest is None
