"""Well-known proteins whose domains are established. tests/data/README.md gives their origin."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import foldcut
from foldcut.core.contacts import find_disulfide_bonds

from support.inputs import read_chain, read_inputs
from support.paths import DATA
from support.results import compute_fraction_in_domains, compute_iou, count_region_residues

REFERENCE = Path(__file__).parent / "data"
N_LOBE, C_LOBE = "3.30.200.20", "1.10.510.10"
HUMAN = {result.chain.accession: result.chain.sequence for result in read_inputs(REFERENCE / "human.fasta")}


def predict_human(accession, first=1, last=None, **options):
    """Return the result for residues `first` to `last` of a human protein. Fragments keep the tests quick."""
    return foldcut.predict(f">{accession}\n{HUMAN[accession][first - 1 : last]}\n", **options)[0]


def predict_structure(name, **options):
    return foldcut.predict(REFERENCE / f"{name}.pdb.gz", **options)[0]


@pytest.fixture(scope="module")
def lamin():
    return predict_human("P02545")


class TestSequences:
    @pytest.mark.parametrize("accession", ["P06454", "P37840"], ids=["prothymosin", "alpha-synuclein"])
    def test_a_disordered_protein_has_no_domain(self, accession):
        assert predict_human(accession).n_domains == 0

    @pytest.mark.parametrize(
        ("accession", "first", "last"),
        [("P00519", 225, 520), ("P00533", 690, 1000), ("P12931", 250, 536)],
        ids=["ABL1", "EGFR", "SRC"],
    )
    def test_a_kinase_has_two_lobes(self, accession, first, last):
        result = predict_human(accession, first, last, annotate=True)
        assert [domain.superfamily for domain in result.domains] == [N_LOBE, C_LOBE]

    def test_p53_has_its_dna_binding_domain_and_a_disordered_start(self):
        result = predict_human("P04637")
        assert compute_iou(result, "96-292") > 0.85
        assert compute_fraction_in_domains(result, 1, 85) < 0.1

    def test_pd_l1_has_two_domains_without_its_signal_peptide_and_anchor(self):
        result = predict_human("Q9NZQ7")
        assert compute_iou(result, "19-131,132-230") > 0.85
        assert compute_fraction_in_domains(result, 1, 15) == 0
        assert compute_fraction_in_domains(result, 242, 290) < 0.1

    def test_cd8_alpha_has_one_domain_without_its_signal_peptide(self):
        result = predict_human("P01732")
        assert result.n_domains == 1
        assert compute_fraction_in_domains(result, 1, 18) == 0

    def test_the_stalk_of_eg5_is_no_domain(self):
        result = predict_human("P52732")
        assert compute_iou(result, "16-364") > 0.85
        assert compute_fraction_in_domains(result, 400, 900) < 0.1

    def test_the_rod_of_lamin_is_no_domain(self, lamin):
        assert lamin.n_domains == 1
        assert compute_fraction_in_domains(lamin, 1, 420) == 0

    @pytest.mark.xfail(reason="seqnet leaves out 14 residues at the ends of the domain, for an IoU of 0.89")
    def test_lamins_tail_domain_has_its_full_extent(self, lamin):
        assert compute_iou(lamin, "428-549") > 0.9

    def test_the_tail_of_myosin_is_a_helix(self):
        result = predict_human("P35579", annotate=True, names=False)
        assert compute_fraction_in_domains(result, 860, 1920) < 0.1
        assert count_region_residues(result, "helix") > 900

    def test_each_zinc_finger_of_egr1_is_a_domain(self):
        assert predict_human("P18146", 332, 421).n_domains == 3

    def test_all_nine_ubiquitins_of_ubc_have_one_superfamily(self):
        result = predict_human("P0CG48", annotate=True)
        assert [domain.superfamily for domain in result.domains] == ["3.10.20.90"] * 9


class TestStructures:
    @pytest.mark.parametrize("name", ["1ero", "3lgk", "1hbg", "1h97"])
    def test_a_single_domain_stays_whole_and_named(self, name):
        result = predict_structure(name, annotate=True)
        assert [bool(domain.superfamily) for domain in result.domains] == [True]

    def test_lactose_permease_has_two_bundles(self):
        result = predict_structure("AF-P02920", annotate=True)
        assert [domain.superfamily for domain in result.domains] == ["1.20.1250.20"] * 2

    def test_a_kinase_has_two_lobes(self):
        result = predict_structure("AF-P00520", annotate=True)
        assert [domain.superfamily for domain in result.domains[2:]] == [N_LOBE, C_LOBE]

    def test_an_improbable_small_piece_joins_its_neighbours(self):
        (result,) = foldcut.predict(DATA / "3mht.pdb.gz")
        assert result.n_domains == 2
        assert compute_fraction_in_domains(result, 277, 306) == 1

    def test_laminins_egf_repeats_keep_their_disulfide_bonds(self):
        result = predict_structure("AF-Q16363")
        labels = result.segmentation.labels(len(result.chain))
        bonds = find_disulfide_bonds(result.chain.sequence, result.chain.coordinates)
        assert len(bonds) >= 11
        assert np.array_equal(labels[bonds[:, 0]], labels[bonds[:, 1]])
        assert compute_iou(result, "82-131,132-186,187-240") > 0.65

    def test_each_egf_repeat_of_laminin_is_one_domain(self):
        result = predict_structure("AF-Q16363")
        assert result.n_domains == 3
        assert compute_iou(result, "82-131,132-186,187-240") > 0.8

    @pytest.mark.parametrize("name", ["1ero", "3lgk", "AF-P02920", "AF-P00520", "AF-Q16363"])
    def test_no_alternative_outranks_the_given_segmentation(self, name):
        segmentation = predict_structure(name, annotate=True, names=False).segmentation
        assert segmentation.alternatives
        assert all(alternative.confidence < segmentation.confidence for alternative in segmentation.alternatives)

    @pytest.mark.parametrize("name", ["1ero", "3lgk", "AF-P02920"])
    def test_the_domain_count_does_not_depend_on_the_termini(self, name):
        chain = replace(read_chain(REFERENCE / f"{name}.pdb.gz"), plddt=None)
        sequence, coordinates = chain.sequence, chain.coordinates
        chains = [foldcut.Chain(name, sequence[start:], coordinates=coordinates[start:]) for start in range(8)]
        outward = coordinates[0] - coordinates.mean(0)
        tag = coordinates[0] + np.arange(6, 0, -1)[:, None] * 3.5 * outward / np.linalg.norm(outward)
        chains.append(foldcut.Chain(name, "H" * 6 + sequence, coordinates=np.concatenate([tag, coordinates])))
        assert len({result.n_domains for result in foldcut.predict(chains, jobs=1)}) == 1

    def test_a_zinc_finger_is_a_domain_and_a_bare_hairpin_is_not(self):
        strand = np.arange(18)[:, None] * [3.3, 0, 0] + np.arange(18)[:, None] % 2 * [0, 0, 1.8]
        hairpin = foldcut.Chain(
            "hairpin", "A" * 36, coordinates=np.concatenate([strand, np.add(strand[::-1], [0, 4.8, 0])])
        )
        assert (predict_structure("2emh").n_domains, foldcut.predict(hairpin)[0].n_domains) == (1, 0)
