import gzip
from dataclasses import replace

import numpy as np
import pytest

import foldcut
from foldcut.annotate import clustering

from support.commands import parse_tsv, run_command
from support.inputs import UBIQUITIN
from support.paths import DATA, EXAMPLE
from support.synthetic_chains import load_single_domains

UBIQUITIN_FILE = DATA / "1ubi_ca.pdb.gz"


def normalise(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def build_states(seed):
    return np.rint(127 * normalise(np.random.default_rng(seed).normal(size=(80, 32)))).astype(np.int8)


def build_embeddings(degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]).astype(np.float32)


def test_similar_embeddings_merge_only_if_their_alignment_confirms_it():
    states = [build_states(0), build_states(1), build_states(0), build_states(0)]
    assert clustering.find_clusters(build_embeddings([0, 10, 20, 40]), states) == [[2, 0, 3], [1]]


def test_intermediate_domains_do_not_chain_two_families():
    clusters = clustering.find_clusters(build_embeddings([0, 10, 52, 95, 105]), [build_states(0)] * 5)
    assert [sorted(members) for members in clusters] == [[0, 1, 2], [3, 4]]


def test_many_copies_do_not_hide_their_homologs():
    assert len(clustering.find_clusters(build_embeddings([0] * 30 + [30] * 30), [build_states(0)] * 60)) == 1


def test_perturbed_homologs_cluster_and_different_folds_do_not():
    rng, originals = np.random.default_rng(0), [load_single_domains()[index] for index in (0, 1, 2, 8)]
    perturbed = [
        replace(chain, sequence="G" * len(chain), coordinates=chain.coordinates + rng.normal(0, 0.3, (len(chain), 3)))
        for chain in originals
    ]
    rows = foldcut.cluster(originals + perturbed, domains=1, jobs=1)
    assert [row["cluster"] for row in rows] == [1, 2, 3, 4] * 2
    assert [row["representative"] for row in rows] == [row["domain_id"] for row in rows[:4]] * 2


def test_a_sequence_clusters_with_its_structure():
    assert [row["cluster"] for row in foldcut.cluster([UBIQUITIN_FILE, UBIQUITIN], jobs=1)] == [1, 1]


def test_the_command_extends_the_domain_table_and_reports_a_bad_input(tmp_path):
    (tmp_path / "empty.pdb").touch()
    inputs = [UBIQUITIN_FILE, tmp_path / "empty.pdb", EXAMPLE]
    process = run_command("cluster", *inputs, "-o", tmp_path / "families.tsv.gz")
    assert process.returncode == 1 and "empty.pdb" in process.stderr
    table = gzip.decompress((tmp_path / "families.tsv.gz").read_bytes()).decode()
    expected = run_command("predict", *inputs, "--format", "domains").stdout
    assert [line.rsplit("\t", 2)[0] for line in table.splitlines()] == expected.splitlines()
    actual = [(int(row["cluster"]), row["representative"]) for row in parse_tsv(table)]
    assert actual == [(row["cluster"], row["representative"]) for row in foldcut.cluster(inputs, jobs=1)]
    assert actual[0] == (max(actual)[0], parse_tsv(table)[0]["domain_id"])


def test_an_existing_table_is_kept_if_every_input_fails(tmp_path):
    (tmp_path / "families.tsv").write_text("earlier")
    assert run_command("cluster", tmp_path / "missing.pdb", "-o", tmp_path / "families.tsv").returncode == 1
    assert (tmp_path / "families.tsv").read_text() == "earlier"


def test_inputs_without_domains_give_no_rows():
    assert foldcut.cluster(UBIQUITIN_FILE, min_confidence=1) == []


def test_clustering_stops_as_soon_as_the_limit_is_passed(monkeypatch):
    monkeypatch.setattr(clustering, "MAX_DOMAIN_COUNT", 1)
    results = iter(foldcut.predict(UBIQUITIN_FILE, annotate=True) * 3)
    with pytest.raises(foldcut.SetupError, match="over 1 domains"):
        clustering.cluster_results(results)
    assert len(list(results)) == 1
