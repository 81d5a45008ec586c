"""The domain table, with its measures, regions and alternative segmentations, through every entry point."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import foldcut
from foldcut.core.domains import DOMAIN_COLUMNS
from foldcut.evaluation.metrics import score_chain
from foldcut.v1 import common_pb2

from support.commands import invoke_predict, parse_tsv, require_programs, run_command
from support.grpc_calls import predict_over_grpc
from support.inputs import UBIQUITIN, format_pdb, read_inputs
from support.paths import DATA, EXAMPLE
from support.synthetic_chains import GB1, build_helix, concatenate_pieces, fuse_domains, load_single_domains

COLUMNS = (
    "domain_id id chain source accession chopping positions length n_segments sequence_md5 confidence superfamily "
    "superfamily_confidence nearest mean_plddt radius_of_gyration long_range_contacts helices strands "
    "superfamily_name superfamily_aliases topology topology_confidence nearest_superfamily nearest_name "
    "nearest_confidence group"
)


@pytest.fixture
def predicted_structure(tmp_path):
    """Three domains, of which the second has a low pLDDT, between disordered tails."""
    parts = [(load_single_domains()[index].coordinates, plddt) for index, plddt in ((1, 95), (2, 75), (4, 90))]
    chain = concatenate_pieces((30, 30), parts[0], (25, 35), parts[1], (25, 35), parts[2], (30, 30))
    path = tmp_path / "AF-Q9Y576-F1-model_v4.pdb"
    path.write_text("TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION\n" + format_pdb(chain, chain.plddt))
    return path


def test_domain_table_loads_in_pandas_and_duckdb_with_the_right_types(tmp_path, predicted_structure):
    import duckdb
    import pandas

    (tmp_path / "u.fasta").write_text(f">sp|P0CG48|UBC_HUMAN\n{UBIQUITIN}\n")
    table = tmp_path / "domains.tsv"
    invoke_predict(EXAMPLE, predicted_structure, tmp_path / "u.fasta", "--format", "domains", "-o", table)
    frame = pandas.read_csv(table, sep="\t")
    assert " ".join(frame.columns) == COLUMNS
    assert list(frame.accession.drop_duplicates()) == ["P19491", "Q9Y576", "P0CG48"]
    assert (frame.domain_id[0], frame.helices.isna().sum(), frame.mean_plddt.count()) == ("3hsy_A_01", 1, 3)
    types = dict(row[:2] for row in duckdb.execute("DESCRIBE FROM read_csv(?)", [str(table)]).fetchall())
    assert [types[name] for name in ("superfamily", "chopping", "helices", "mean_plddt")] == ["VARCHAR"] * 2 + [
        "BIGINT",
        "DOUBLE",
    ]


def test_every_field_of_a_domain_is_in_the_api():
    assert set(DOMAIN_COLUMNS) <= set(common_pb2.Domain.DESCRIPTOR.fields_by_name)


def test_ubiquitins_measures():
    (result,) = foldcut.predict(DATA / "1ubi_ca.pdb.gz", annotate=True, names=False)
    (domain,) = result.domains
    points = result.chain.coordinates[domain.residues]
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    far_along = abs(domain.residues[:, None] - domain.residues) >= 9
    assert domain.radius_of_gyration == pytest.approx(np.sqrt((distances**2).mean() / 2), abs=0.06)
    assert domain.long_range_contacts == pytest.approx(((distances < 10) & far_along).sum() / len(points), abs=0.03)
    assert domain.helices in (1, 2)  # the second is a turn of 3-10 helix
    assert domain.strands in (4, 5)


def test_regions_cover_all_residues_outside_domains():
    domain = load_single_domains()[1].coordinates
    chain = concatenate_pieces((domain, 95), (40, 35), (build_helix(26), 88), (30, 35))
    (result,) = foldcut.predict(chain, annotate=True, names=False)
    regions = result.segmentation.regions
    assert [region.kind for region in regions] == ["disordered", "helix", "disordered"]
    assert regions[1].segment == pytest.approx((len(domain) + 40, len(domain) + 66), abs=2)
    assert sorted(
        [*result.domains[0].residues, *(index for item in regions for index in range(*item.segment))]
    ) == list(range(len(chain)))
    assert [item.kind for item in foldcut.predict("MKVLAEG", annotate=True)[0].segmentation.regions] == ["short"]


def test_coiled_coil_sequence_is_a_helix_region():
    (result,) = foldcut.predict("LEAKVKE" * 6 + "LQERNAQ" * 6, annotate=True)
    assert [region.kind for region in result.segmentation.regions] == [
        "helix",
        None,
    ]  # the second half has no hydrophobic heptad


def test_the_authors_numbers_of_a_fusion(tmp_path, server, methylase):
    numbers = [*range(11, 201), *range(1001, 1101), *range(201, 238)]
    (tmp_path / "fusion.pdb").write_text(format_pdb(replace(methylase, numbers=numbers)))
    record = json.loads(invoke_predict(tmp_path / "fusion.pdb", "--format", "jsonl").stdout)
    (message,) = predict_over_grpc(server, file=(tmp_path / "fusion.pdb").read_bytes())
    for domain, sent in zip(record["domains"], message.domains, strict=True):
        by_position = [numbers[index - 1] for first, last in domain["segments"] for index in range(first, last + 1)]
        assert [
            n for first, last in domain["author_segments"] for n in sorted(numbers) if first <= n <= last
        ] == by_position
        assert [[item.first, item.last] for item in sent.author_segments] == domain["author_segments"]


def test_filters_keep_each_domains_number_in_rows_and_files(tmp_path, predicted_structure, server):
    expected = [f"{predicted_structure.stem}_A_01", f"{predicted_structure.stem}_A_03"]
    process = invoke_predict(
        predicted_structure, "--format", "domains", "--min-plddt", 80, "--write-domains", tmp_path / "out"
    )
    assert [row["domain_id"] for row in parse_tsv(process.stdout)] == expected
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == expected
    (result,) = foldcut.predict(predicted_structure, min_plddt=80)
    assert ([row["domain_id"] for row in result.domain_rows()], result.n_domains) == (expected, 3)
    (message,) = predict_over_grpc(
        server, name=predicted_structure.stem, file=predicted_structure.read_bytes(), options={"min_plddt": 80}
    )
    assert [domain.domain_id for domain in message.domains] == expected
    best = max(round(domain.confidence, 3) for domain in result.segmentation.domains)
    assert {
        round(item.confidence, 3) for item in foldcut.predict(predicted_structure, min_confidence=best)[0].domains
    } == {best}
    invoke_predict(predicted_structure, "--min-plddt", 80, status=2)


@pytest.mark.parametrize("format", ["domains", "jsonl"])
def test_a_server_gives_the_same_table(server, predicted_structure, format):
    arguments = ["predict", EXAMPLE, predicted_structure, GB1 * 2, "--format", format, "--domains", 2, "--jobs", 1]
    local = run_command(*arguments).stdout
    assert (run_command(*arguments, "--server", server.address).stdout, "3.40.50.2300" in local) == (local, True)


@pytest.mark.parametrize("method", ["structnet", "hybrid", "seqnet", "distdom"])
def test_requested_domain_count(method):
    chain, labels = fuse_domains([load_single_domains()[index] for index in (1, 8, 3)], np.random.default_rng(0))
    results = [foldcut.predict(chain, method, domains=count)[0] for count in (1, 2, 3, 4, 50)]
    assert [result.n_domains for result in results[:4]] == [1, 2, 3, 4]
    assert score_chain(labels, results[2].segmentation.labels(len(chain)))["iou"] > 0.7
    assert [bool(result.notes) for result in results] == [False] * 4 + [True]
    assert f"nearest possible number is {results[-1].n_domains}" in results[-1].notes[0]


def test_unreachable_domain_count_is_reported():
    process = invoke_predict(DATA / "1ubi_ca.pdb.gz", "--domains", 9)
    assert parse_tsv(process.stdout)[0]["method"].endswith(" domains=9")
    assert "9 domains were requested" in process.stderr


def test_alternatives_have_distinct_domain_counts():
    all_results = foldcut.predict([EXAMPLE, DATA / "3mht.pdb.gz", GB1 * 3], annotate=True, names=False)
    results = [result for result in all_results if result.segmentation.alternatives]
    assert results
    for result in results:
        counts = [result.n_domains, *(len(item.domains) for item in result.segmentation.alternatives)]
        assert len(set(counts)) == len(counts) <= 3


@require_programs("gt")
def test_gff3_is_valid(tmp_path, predicted_structure):
    shutil.copy(EXAMPLE, tmp_path / "a b;c=d%,é.pdb.gz")
    invoke_predict(tmp_path, EXAMPLE, EXAMPLE, DATA / "4ZHL.cif.gz", "--format", "gff3", "-o", tmp_path / "out.gff3")
    subprocess.run(["gt", "gff3validator", "-typecheck", "so", tmp_path / "out.gff3"], check=True)
    text = (tmp_path / "out.gff3").read_text()
    assert text.count("ID=3hsy_A_01;Name=3.40.50.2300;") == 2
    assert "\tintrinsically_unstructured_polypeptide_region\t1\t" in text


def test_gff3_has_the_sequences_and_encodes_only_reserved_characters(tmp_path):
    shutil.copy(DATA / "1A8O.pdb.gz", tmp_path / "prot\u00e9ine;1.pdb.gz")
    text = invoke_predict(tmp_path, DATA / "4ZHL.cif.gz", "--format", "gff3", "--no-names").stdout
    features, fasta = text.split("##FASTA\n")
    sequences = dict(record.split() for record in fasta.split(">")[1:])
    regions = [line.split() for line in features.splitlines() if line.startswith("##sequence-region")]
    assert {seqid: int(length) for _, seqid, _, length in regions} == {key: len(sequences[key]) for key in sequences}
    assert sequences["prot\u00e9ine%3B1_A"] == read_inputs(DATA / "1A8O.pdb.gz")[0].chain.sequence
    assert "ID=prot\u00e9ine_1_A_01;" in features


def test_architecture_is_the_same_in_every_interface(server):
    (result,) = foldcut.predict(EXAMPLE, chains="A", annotate=True)
    record = json.loads(invoke_predict(EXAMPLE, "--chain", "A", "--format", "jsonl").stdout)
    (message,) = predict_over_grpc(server, file=EXAMPLE.read_bytes(), chains=["A"], options={"annotate": True})
    assert result.architecture == record["architecture"] == message.architecture == "3.40.50.2300~3.40.50.2300"
    first, second = result.domains
    segmentation = replace(result.segmentation, domains=(replace(first, superfamily=None), second))
    assert replace(result, segmentation=segmentation).architecture == "?~3.40.50.2300"
    assert foldcut.predict(EXAMPLE, chains="A")[0].architecture is None


def test_embeddings_are_returned_without_annotate(server):
    (message,) = predict_over_grpc(server, file=(DATA / "1ubi_ca.pdb.gz").read_bytes(), options={"embeddings": True})
    assert np.linalg.norm(message.domains[0].embedding) == pytest.approx(1, abs=0.01)


def test_min_plddt_reports_a_chain_without_plddt(server):
    path = DATA / "1ubi_ca.pdb.gz"
    result = invoke_predict(path, "--format", "jsonl", "--no-names", "--min-plddt", 90)
    (message,) = predict_over_grpc(server, file=path.read_bytes(), options={"min_plddt": 90})
    expected = "min_plddt 90 was not applied, since the chain has no pLDDT"
    assert json.loads(result.stdout)["notes"] == message.notes == [expected]
    assert expected in result.stderr


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("names", [("a.pdb", "a_A.fasta"), ("a.pdb", "a_A.pdb"), ("complex.fasta", "a_A.fasta")])
def test_id_with_a_chain_suffix_does_not_collide_with_that_chain(tmp_path, names, step):
    chain = read_inputs(DATA / "1ubi_ca.pdb.gz")[0].chain
    (tmp_path / "a.pdb").write_text(format_pdb(chain))
    (tmp_path / "a_A.pdb").write_text(re.sub(r"(?m)^(ATOM.{17})A", r"\1 ", format_pdb(chain)))
    (tmp_path / "a_A.fasta").write_text(f">a_A\n{GB1}\n")
    (tmp_path / "complex.fasta").write_text(f">a\n{GB1}:{GB1}\n")
    domain_ids = [result.domain_id(1) for result in foldcut.predict([tmp_path / name for name in names[::step]])]
    assert domain_ids[0] == "a_A_01"
    assert len(set(domain_ids)) == len(domain_ids)


def test_inputs_with_the_same_id_get_distinct_domain_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job in "abc":
        (tmp_path / "in" / job).mkdir(parents=True)
        shutil.copy(DATA / "1ubi_ca.pdb.gz", tmp_path / "in" / job / "ranked_0.pdb.gz")
    rows = parse_tsv(invoke_predict("in", "--format", "domains", "--write-domains", "out").stdout)
    assert [row["domain_id"] for row in rows] == ["ranked_0_A_01", "b_ranked_0_A_01", "c_ranked_0_A_01"]
    assert all(
        f"SOURCE {row['source']}\n" in (tmp_path / "out" / f"{row['domain_id']}.pdb").read_text() for row in rows
    )
    ted = invoke_predict("in", "--format", "ted").stdout
    assert [line.split()[0] for line in ted.splitlines()] == ["ranked_0", "b_ranked_0", "c_ranked_0"]
    repeats = foldcut.predict(f">g\n{GB1}\n" * 3)
    assert [result.domain_id(1) for result in repeats] == ["g_01", "g~2_01", "g~3_01"]
