"""`foldcut evaluate` on tables with UniProt's domains, and on tables that match nothing."""

import gzip
import json

import pytest
from click.testing import CliRunner

from foldcut.cli import main

SEQUENCE = "A" * 300
TRUTH = (
    "id\tchopping\tuniprot_chopping\tuniprot_names\tunjudged\tted_chopping\tsequence\n"
    f"a\t1-100\t1-100,81-130,151-300\tSH2|EGF-like|Protein kinase 1\t101-300\t1-130\t{SEQUENCE}\n"
    f"b\t1-300\t\t\t\t1-300\t{SEQUENCE}\n"
    f"c\t1-200\t1-200\tPH\t\t1-200\t{SEQUENCE}\n"
)


def run_evaluate(directory, predictions, truth=TRUTH):
    (directory / "truth.tsv.gz").write_bytes(gzip.compress(truth.encode()))
    (directory / "predicted.tsv").write_text(f"id\tchopping\n{predictions}")
    paths = [str(directory / name) for name in ("truth.tsv.gz", "predicted.tsv")]
    return CliRunner().invoke(main, ["evaluate", *paths, "--json"])


def test_uniprot_domains_are_scored_beside_ted(tmp_path):
    summary = json.loads(run_evaluate(tmp_path, "a\t1-60,81-130\nb\t1-300\n").stdout)
    # The kinase is excluded, unjudged residues count, and the missing chain's domain has an IoU of 0.
    assert (summary["n_uniprot"], summary["missing"]) == (3, 1)
    assert (summary["uniprot_found"], summary["uniprot_iou"]) == pytest.approx((2 / 3, (0.6 + 1 + 0) / 3), abs=1e-3)
    assert summary["ted_uniprot_found"] == pytest.approx(2 / 3, abs=1e-3)
    assert summary["ted_uniprot_iou"] == pytest.approx((100 / 130 + 50 / 130 + 1) / 3, abs=1e-3)


def test_truth_without_uniprot_domains_has_no_such_metrics(tmp_path):
    summary = json.loads(run_evaluate(tmp_path, "a\t1-300\n", f"id\tchopping\tsequence\na\t1-300\t{SEQUENCE}\n").stdout)
    assert summary["iou"] == 1
    assert not [name for name in summary if "uniprot" in name]


@pytest.mark.parametrize(("predictions", "message"), [("a_A\t1-300\n", "'a_A' there, and 'a'"), ("", "has no rows")])
def test_table_without_a_matching_id_is_an_error(tmp_path, predictions, message):
    result = run_evaluate(tmp_path, predictions)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
