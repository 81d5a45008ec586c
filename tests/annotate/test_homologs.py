"""The search for close homologs among the shipped library's sequences."""

import numpy as np
import pytest

from foldcut.annotate.superfamily.geometry import RESIDUE_ALPHABET
from foldcut.annotate.superfamily.homologs import HomologIndex
from foldcut.annotate.superfamily.library import open_model_library
from foldcut.annotate.superfamily.search import SearchSettings
from foldcut.inference.cards import load_card

from support.inputs import UBIQUITIN


@pytest.fixture(scope="module")
def find_hit():
    index = HomologIndex(open_model_library(load_card("namer")))
    return lambda sequence: index.find_hit(sequence, SearchSettings(homolog_probability=0.9))


@pytest.mark.parametrize("seed", range(5))
def test_a_sequence_with_a_quarter_of_its_residues_mutated_finds_its_superfamily(find_hit, seed):
    rng, residues = np.random.default_rng(seed), np.array(list(UBIQUITIN))
    positions = rng.choice(len(residues), len(residues) // 4, replace=False)
    residues[positions] = rng.choice(list(RESIDUE_ALPHABET + "XU"), len(positions))
    hit = find_hit("".join(residues))
    assert (hit.superfamily, hit.topology, hit.probability) == ("3.10.20.90", "3.10.20", 0.9)


@pytest.mark.parametrize(
    "sequence",
    [UBIQUITIN[::-1], UBIQUITIN[:22], UBIQUITIN + "GSEKP" * 80, "X" * 100, "Q" * 100, "EEKK" * 30, "GPP" * 40, "MK"],
    ids=["reversed", "fragment", "small part", "unknown", "homopolymer", "charged", "collagen", "shorter than a k-mer"],
)
def test_other_sequences_have_no_homolog(find_hit, sequence):
    assert find_hit(sequence) is None
