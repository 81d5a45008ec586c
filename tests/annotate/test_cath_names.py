import pytest

from foldcut.annotate.superfamily import cath
from foldcut_training.namer.cath_table import select_aliases


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("2.60.40.10", "Immunoglobulins"),  # CATH's own name
        ("3.10.20.90", "Ubiquitin-like"),  # CATH's is a kinase subunit
        ("2.10.70.10", "Sushi domain"),  # the dominant alias, since CATH's name is a PDB entry's
        ("2.60.200.20", "FHA domain"),  # the dominant alias, since CATH has no name
        ("3.40.50", "Rossmann fold"),
        ("1.10.10", "Orthogonal Bundle"),  # a topology named after one protein
        ("3.40.50.99999", "Rossmann fold (topology)"),  # from a later release of CATH
        ("9.1.1.1", None),
        ("upper lobe", None),
    ],
)
def test_display_names(code, expected):
    assert cath.get_display_name(code) == expected


def test_overrides_replace_only_their_own_codes():
    overrides = {"3.10.20.90": "Beta-grasp", "upper lobe": "LB1"}
    names = [cath.get_display_name(code, overrides) for code in (*overrides, "2.60.40.10")]
    assert names == ["Beta-grasp", "LB1", "Immunoglobulins"]


def test_a_superfamily_without_a_name_takes_its_topologys():
    assert cath.get_superfamily_name("2.60.40.720") == "Immunoglobulin-like (topology)"
    assert cath.describe_architecture("2.60.40.720") == "Mainly Beta, Sandwich"
    assert cath.get_superfamily_name("upper lobe") is cath.get_aliases("upper lobe") is None


def test_near_duplicate_aliases_are_merged_and_stray_votes_dropped():
    votes = [("BTB", "uniprot", 50), ("BTB/POZ domain", "pfam", 20), ("Domain of unknown function (DUF1)", "pfam", 15)]
    votes += [("Skp1 family", "pfam", 10), ("PH", "uniprot", 2)]
    rows = [
        {"alias": alias, "source": source, "protein_count": count, "total_count": 100} for alias, source, count in votes
    ]
    assert select_aliases(rows) == {"BTB domain": 0.7, "Skp1 family": 0.1}
