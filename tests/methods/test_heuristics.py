"""Disorder, membrane anchors, repeats and small domains."""

from dataclasses import replace

import numpy as np
import pytest

import foldcut
from foldcut.core.chopping import format_labels
from foldcut.inference.cards import load_card
from foldcut.methods.heuristics.cleanup import CleanupSettings, keep_disulfide_bonds
from foldcut.methods.pairnet.confidence import Calibration

from support.inputs import UBIQUITIN
from support.results import compute_iou, count_region_residues
from support.synthetic_chains import GB1, build_helix, concatenate_pieces, load_single_domains

MEMBRANE_HELIX = "IIIPVVVLLGLLLAVLIGVLVYFW"
TAIL = "RRRRSQSEGSPEQDTPSSAPGEEPSQPAEGSTESPAQPSDGKEPSSQ"
PROTEIN_A_DOMAIN = "ADNKFNKEQQNAFYEILHLPNLNEEQRNGFIQSLKDDPSQSANLLAEAKKLNDAQAPK"


def generate_coiled_coil(heptads, seed):
    """Return a sequence with hydrophobic residues at the heptad positions a and d, and charges around them."""
    choices = ["LIVM", "EKQAS", "EKQRA", "LLLA", "EEKQ", "KRAEQ", "KERQ"] * heptads
    rng = np.random.default_rng(seed)
    return "".join(rng.choice(list(residue_codes)) for residue_codes in choices)


class TestSequences:
    @pytest.mark.parametrize(
        "sequence", ["GGGGS" * 12, "EAAAK" * 14, "PQ" * 40, TAIL * 3, "MK" + MEMBRANE_HELIX + TAIL]
    )
    def test_no_domain(self, sequence):
        assert foldcut.predict(sequence)[0].n_domains == 0

    @pytest.mark.parametrize(
        ("unit", "copies", "linker"), [(UBIQUITIN, 9, ""), (GB1, 4, ""), (1, 3, ""), (7, 2, "GGGGS" * 3)]
    )
    def test_each_tandem_copy_is_a_domain(self, unit, copies, linker):
        unit = unit if isinstance(unit, str) else load_single_domains()[unit].sequence
        (result,) = foldcut.predict(linker.join([unit] * copies))
        starts = range(0, len(result.chain), len(unit + linker))
        assert result.n_domains == copies
        assert compute_iou(result, ",".join(f"{start + 1}-{start + len(unit)}" for start in starts)) > 0.85

    @pytest.mark.parametrize("seed", range(3))
    def test_a_long_coiled_coil_is_a_helix_and_no_row_of_domains(self, seed):
        (result,) = foldcut.predict(UBIQUITIN + TAIL[8:] + generate_coiled_coil(45, seed), annotate=True, names=False)
        assert result.n_domains == 1
        assert count_region_residues(result, "helix") > 250

    def test_a_row_of_polar_helical_bundles_is_neither_disorder_nor_a_coiled_coil(self):
        (result,) = foldcut.predict(PROTEIN_A_DOMAIN * 4)
        assert compute_iou(result, "1-58,59-116,117-174,175-232") > 0.85

    def test_a_receptors_anchor_and_tail_are_outside_its_domain(self):
        outer = load_single_domains()[0].sequence
        (result,) = foldcut.predict(outer + "PSTPEEQSSGDKT" + MEMBRANE_HELIX + TAIL, annotate=True, names=False)
        assert compute_iou(result, f"1-{len(outer)}") > 0.88
        assert [region.kind for region in result.segmentation.regions][-2:] == ["helix", "disordered"]


class TestStructures:
    @pytest.mark.parametrize("plddt", [None, 95.0])
    @pytest.mark.parametrize(("length", "bend"), [(30, 0), (70, 0.01), (150, 0.012)])
    def test_a_lone_helix_is_no_domain(self, length, bend, plddt):
        chain = foldcut.Chain(
            "helix", "A" * length, coordinates=build_helix(length, bend), plddt=plddt and [plddt] * length
        )
        (result,) = foldcut.predict(chain, annotate=True)
        assert (result.n_domains, [region.kind for region in result.segmentation.regions]) == (0, ["helix"])
        assert result.confidence > 0.9

    def test_a_short_segment_is_not_joined_to_a_domain_across_disorder(self):
        domain, segment = load_single_domains()[4].coordinates, load_single_domains()[0].coordinates[32:52]
        (result,) = foldcut.predict(concatenate_pieces((domain, 92), (65, 35), (segment, 85), (20, 35)))
        assert [len(domain.segments) for domain in result.domains] == [1]

    @pytest.mark.parametrize(
        ("bonds", "expected"),
        [
            ([(5, 20), (45, 60)], "1-40,41-80"),
            ([(5, 20), (36, 60)], "1-36,37-80"),
            ([(10, 70)], "1-80"),
            ([(20, 29), (24, 38), (40, 51)], "1-52,53-80"),  # an EGF-like domain
            ([(20, 29), (24, 38), (44, 51)], "1-40,41-80"),  # its third bond is too far to be one
            ([(8, 17), (10, 26), (28, 37), (40, 55)], "1-56,57-80"),  # a laminin repeat
            ([(8, 17), (10, 26), (28, 37), (40, 52), (46, 61)], "1-40,41-80"),  # two EGF-like domains
        ],
    )
    def test_a_boundary_between_small_domains_breaks_no_disulfide_bond(self, bonds, expected):
        coordinates, sequence = np.arange(80)[:, None] * [10.0, 0, 0], np.full(80, "A")
        for first, second in bonds:
            sequence[[first, second]], coordinates[second] = "C", np.add(coordinates[first], [0, 5.5, 0])
        labels = np.repeat([1, 2], 40)
        keep_disulfide_bonds(labels, "".join(sequence), coordinates, CleanupSettings(), min_domain=22)
        assert format_labels(labels) == expected

    def test_a_domain_beside_unassigned_ordered_residues_gets_a_lower_confidence(self):
        calibration, domain = Calibration(load_card("structnet")), foldcut.Domain(((0, 100),), 0.8)
        (clean,), (frayed,) = (
            calibration.calibrate([domain], [8.0], np.repeat([92.0, level], [100, 60])) for level in (35, 58)
        )
        assert frayed.confidence < clean.confidence - 0.01

    def test_a_low_plddt_structure_gets_a_lower_confidence(self):
        chain = load_single_domains()[1]
        high, low = foldcut.predict([replace(chain, plddt=[level] * len(chain)) for level in (95, 62)])
        assert low.confidence < high.confidence - 0.01
