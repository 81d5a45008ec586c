"""Rigid groups, by PAE and by interface contacts."""

import json
from dataclasses import replace

import numpy as np
import pytest

import foldcut
from foldcut.annotate.groups import add_groups

from support.inputs import build_polyubiquitin, format_pdb, read_chain, write_files
from support.paths import EXAMPLE

CHAIN, LABELS = build_polyubiquitin(3, linker=12)
SEGMENTATION = foldcut.Segmentation.from_labels(LABELS, 0.9, "test")


def build_pae(first_to_third, third_to_first):
    pae = np.where(LABELS[:, None] == LABELS, 1.0, 25.0)
    pae[np.ix_(LABELS == 1, LABELS == 3)] = first_to_third
    pae[np.ix_(LABELS == 3, LABELS == 1)] = third_to_first
    return pae


def get_groups(segmentation):
    return segmentation.group_source, [domain.group for domain in segmentation.domains]


@pytest.mark.parametrize(
    ("errors", "expected"), [((4.9, 4.9), [1, 2, 1]), ((5.1, 5.1), [1, 2, 3]), ((2, 20), [1, 2, 3])]
)
def test_pae_must_be_low_in_both_directions(errors, expected):
    assert get_groups(add_groups(SEGMENTATION, replace(CHAIN, pae=build_pae(*errors)))) == ("pae", expected)


def test_domains_joined_only_by_linkers_are_separate_groups():
    assert get_groups(add_groups(SEGMENTATION, CHAIN)) == ("contacts", [1, 2, 3])


def test_lobes_share_a_group_unless_pae_separates_them():
    chain = read_chain(EXAMPLE)
    segmentation = foldcut.predict(chain, domains=2)[0].segmentation
    assert get_groups(add_groups(segmentation, chain)) == ("contacts", [1, 1])
    uncertain = replace(chain, pae=np.full((len(chain), len(chain)), 20))
    assert get_groups(add_groups(segmentation, uncertain)) == ("pae", [1, 2])


def test_sequence_has_no_groups():
    assert get_groups(add_groups(SEGMENTATION, foldcut.Chain("s", CHAIN.sequence))) == (None, [None] * 3)


def test_pae_file_changes_the_groups_and_not_the_domains(tmp_path):
    structure = format_pdb(CHAIN, CHAIN.plddt)
    pae = json.dumps({"pae": build_pae(2, 2).tolist()})
    write_files(tmp_path, {"a.pdb": structure, "a_pae.json": pae, "b.pdb": structure})
    with_pae, without_pae = foldcut.predict(tmp_path, annotate=True, names=False, jobs=1)
    assert with_pae.chopping == without_pae.chopping
    assert get_groups(with_pae.segmentation) == ("pae", [1, 2, 1])
    assert get_groups(without_pae.segmentation) == ("contacts", [1, 2, 3])
