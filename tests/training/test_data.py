"""The preparation of training data."""

import shutil
from dataclasses import replace
from itertools import compress

import numpy as np
import pytest

from foldcut.core.chopping import format_labels, parse_chopping
from foldcut.core.config import RuntimeConfig
from foldcut.errors import SetupError
from foldcut_training.data.builder import load_labelled_chains, read_labels
from foldcut_training.dataset import Example, load_examples, save_examples, select_held_out
from foldcut_training.proteins.cleaning import crop_example
from foldcut_training.proteins.curated import add_curated_domains

from support.commands import require_programs
from support.inputs import UBIQUITIN, build_polyubiquitin, format_pdb
from support.paths import EXAMPLE
from support.training import run_train, train_one_epoch

DISORDER = "GSPEQDTPSSAPGEEPSQPAEGSTESPAQPSDGKEPSSQ" * 4
TED_HEADER = "id\treviewed\tchopping\tsuperfamilies\tuniprot_chopping\tuniprot_names\tsequence\n"


def build_example(chopping, superfamilies, sequence="A" * 400):
    return Example("chain", sequence, parse_chopping(chopping, len(sequence)), "cluster", superfamilies)


def summarise_example(example):
    return format_labels(example.labels), example.superfamilies, format_labels(example.ignored.astype(int))


@pytest.mark.parametrize(
    "labels",
    [
        "3hsyB01 v4_2_0 3.40.50.2300 4-108:B,244-349:B\n3hsyB02 putative 3.40.50.2300 109-243:B,350-379:B\n",
        "# CATH\n3hsyB D02 F00  2  B    4 - B  108 -  B  244 - B  349 -  2  B  109 - B  243 -  B  350 - B  379 -\n",
        "\ufeffID\tchain\tchopping\r\n3hsy\tB\t4-108_244-349, 109-243_350-379\r\n\r\n",
    ],
)
def test_labels_in_author_numbers(tmp_path, labels):
    (tmp_path / "labels").write_text(labels)
    (example,) = load_labelled_chains(EXAMPLE, read_labels(tmp_path / "labels"))
    assert (example.id, format_labels(example.labels)) == ("3hsyB", "1-105_241-346,106-240_347-376")


def test_held_out_chains_share_no_cluster_or_superfamily_with_the_rest():
    rng = np.random.default_rng(0)
    families = [",".join(map(str, rng.integers(900, size=rng.integers(1, 3)))) for _ in range(400)]
    examples = [Example("id", "A", np.ones(1, int), f"c{index % 350}", codes) for index, codes in enumerate(families)]
    mask = select_held_out(examples, 0.2)
    sides = [
        {name for example in compress(examples, side) for name in [example.cluster, *example.superfamilies.split(",")]}
        for side in (mask, ~mask)
    ]
    assert 60 <= mask.sum() <= 80
    assert not sides[0] & sides[1]
    assert not select_held_out(examples, 0).any()


def test_split_keeps_a_superfamily_on_one_side_when_chains_list_several(dataset, tmp_path):
    header, *rows = (dataset / "labels.tsv").read_text().splitlines()
    lines = [
        f"{row}\t" + ",".join(f"1.{index // 6}.{(index + offset) % 3}" for offset in range(index % 3 + 1))
        for index, row in enumerate(rows)
    ]
    (tmp_path / "labels.tsv").write_text("\n".join([f"{header}\tsuperfamilies", *lines]))
    run_train("dataset", dataset / "structures", tmp_path / "labels.tsv", "-o", tmp_path, "--valid-share", 0.3)
    sides = [
        {family for example in load_examples(tmp_path / name) for family in example.superfamilies.split(",")}
        for name in ("train.tsv.gz", "valid.tsv.gz")
    ]
    assert all(sides)
    assert not sides[0] & sides[1]


@pytest.mark.parametrize(
    ("positions", "expected"),
    [(np.arange(400), "a,b,c"), (np.arange(150, 400), "b,a,c"), (np.arange(300, 400), "c"), (np.arange(200), "a,b")],
)
def test_selected_residues_keep_their_superfamilies(positions, expected):
    example = build_example("1-100_201-300,101-200,301-400", "a,b,c")
    assert example.select_residues(positions).superfamilies == expected


def test_crops_keep_their_superfamilies():
    example, rng = (
        build_example("1-130,131-260,261-390", "A,C,D", "A" * 130 + "C" * 130 + "D" * 130),
        np.random.default_rng(0),
    )
    crops = [crop_example(example, 200, rng) for _ in range(30)]
    assert len({crop.superfamilies for crop in crops}) > 1
    for crop in crops:
        expected = [crop.get_domain_sequence(label)[0] for label in range(1, crop.labels.max() + 1)]
        assert crop.superfamilies.split(",") == expected


@pytest.mark.parametrize(
    ("features", "names", "expected"),
    [
        ("", "", ("1-100,301-400", "a,b", "")),
        ("5-95", "SH2", ("1-100,301-400", "a,b", "")),
        ("151-200", "EGF-like", ("1-100,151-200,301-400", "a,-,b", "")),
        ("1-45,56-100", "EGF-like 1|EGF-like 2", ("1-45,56-100,301-400", "-,-,b", "46-55")),
        ("131-280,151-200", "Outer|Inner", ("1-100,151-200,301-400", "a,-,b", "")),
        ("151-200", "Collagen-like", ("1-100,301-400", "a,b", "")),
        ("91-320", "Long", ("1-100,301-400", "a,b", "101-300")),
    ],
    ids=["none", "labelled", "omitted", "merged", "nested", "not globular", "too long"],
)
def test_curated_domains_correct_the_labels(features, names, expected):
    example = build_example("1-100,301-400", "a,b")
    assert summarise_example(add_curated_domains(example, features, names)) == expected


def test_zinc_fingers_are_labelled_by_their_motif():
    example = build_example("", "", "A" * 10 + "YKCPECGKSFSQSSNLQKHQRTHTGE" + "A" * 10)
    assert format_labels(add_curated_domains(example, "", "").labels) == "11-36"


def test_proteins_follow_the_label_style(tmp_path):
    table, output = tmp_path / "ted.tsv", tmp_path / "output.tsv.gz"
    row = f"\t1-152\t3.10.20.90\t1-76,77-152\tUbiquitin-like 1|Ubiquitin-like 2\t{UBIQUITIN * 2}\n"
    table.write_text(f"{TED_HEADER}reviewed\t1{row}unreviewed\t0{row}")

    def prepare_proteins(*options):
        run_train("proteins", table, "-o", output, *options)
        return [(format_labels(example.labels), example.splittable.any()) for example in load_examples(output)]

    assert prepare_proteins() == prepare_proteins("--style", "ted") == [("1-76,77-152", False)] * 2
    assert prepare_proteins("--style", "dpam") == [("1-152", True)] * 2
    assert prepare_proteins("--as-labelled", "--reviewed-only") == [("1-152", False)]
    assert load_examples(output)[0].id == "reviewed"


def test_proteins_are_filtered_for_disorder(tmp_path):
    table, output = tmp_path / "proteins.tsv", tmp_path / "output.tsv.gz"
    table.write_text(f"id\tchopping\tsequence\np\t1-76\t{UBIQUITIN}{DISORDER}\n")
    run_train("proteins", table, "-o", output)
    (example,) = load_examples(output)
    assert example.sequence.startswith(UBIQUITIN)
    assert len(example.sequence) < 76 + len(DISORDER) / 2
    assert "uniprot_chopping" in run_train("proteins", table, "-o", output, "--style", "ted", exit_code=2).output


def test_constructs_take_their_disorder_from_outside_curated_domains(domain_table, tmp_path):
    (tmp_path / "ted.tsv").write_text(f"{TED_HEADER}p\t1\t\t\t1-76\tUbiquitin-like\t{UBIQUITIN}{DISORDER}\n")
    run_train("constructs", domain_table, tmp_path / "ted.tsv", "--count", 60, "-o", tmp_path / "output.tsv.gz")
    examples = load_examples(tmp_path / "output.tsv.gz")
    counts = {example.id: example.labels.max() for example in examples}
    assert {count for id, count in counts.items() if id.startswith(("loose", "repeat"))} == {0}
    assert min(count for id, count in counts.items() if id.startswith(("copies", "fusion"))) >= 2
    assert {example.sequence in DISORDER for example in examples if example.id.startswith("loose")} == {True}


def test_predicted_structures_need_their_plddt(table_options, small_table, tmp_path):
    chain, _ = build_polyubiquitin(2, linker=40)
    (tmp_path / "model.pdb").write_text("TITLE     ALPHAFOLD PREDICTION\n" + format_pdb(chain, chain.plddt))
    run_train("dataset", tmp_path / "model.pdb", "-o", tmp_path)
    (example,) = load_examples(tmp_path / "models.tsv.gz", need_plddt=True)
    assert example.plddt == pytest.approx(chain.plddt, abs=0.5)
    options = [*table_options, "--coarse-blocks", 1, "--models"]
    train_one_epoch("structnet", *options, tmp_path / "models.tsv.gz", run=tmp_path / "a")
    assert "_plddt.npy" in train_one_epoch("structnet", *options, small_table, run=tmp_path / "b", exit_code=2).output


@pytest.mark.parametrize("is_labelled", [True, False])
def test_predicted_structures_are_split_into_ordered_parts(tmp_path, is_labelled):
    chain, labels = build_polyubiquitin(2, linker=40)
    example = Example("p", chain.sequence, labels * is_labelled, "p", "", chain.coordinates, chain.plddt)
    save_examples([example], tmp_path / "input.tsv.gz")
    run_train("structures", tmp_path / "input.tsv.gz", "-o", tmp_path / "output.tsv.gz")
    parts = load_examples(tmp_path / "output.tsv.gz", need_coordinates=True)
    assert [len(part.sequence) for part in parts] == pytest.approx([73, 73], abs=8)
    assert {(part.labels.any(), part.ignored.all()) for part in parts} == {(is_labelled, not is_labelled)}


def test_label_replaces_the_labels(small_table, tmp_path):
    examples = load_examples(small_table)
    save_examples([replace(example, labels=0 * example.labels) for example in examples], tmp_path / "input.tsv.gz")
    run_train("label", tmp_path / "input.tsv.gz", "-o", tmp_path / "output.tsv.gz", "--min-confidence", 0)
    assert [example.labels.max() for example in load_examples(tmp_path / "output.tsv.gz")] == [1, 1, 2, 2]


def test_cache_adds_maps_to_entries_without_them(esm_cache, domain_table, tmp_path):
    from foldcut_training.esm.cache import EsmCache

    examples, cache = load_examples(domain_table), EsmCache(esm_cache)
    assert len(cache.filter_cached(examples, domain_table, need_maps=False)) == len(examples)
    with pytest.raises(SetupError, match="no attention maps"):
        cache.filter_cached(examples, domain_table)
    directory = shutil.copytree(esm_cache, tmp_path / "esm")
    run_train("esm", domain_table, "-o", directory, "--limit", 1)
    assert [example.id for example in EsmCache(directory).filter_cached(examples, domain_table)] == [
        "d00",
        "d01",
        "d02",
    ]


def test_torch_network_gives_the_served_float_graphs_output(esm_cache):
    from foldcut.inference.esm.encoder import Encoder
    from foldcut_training.esm.cache import EsmCache
    from foldcut_training.esm.network import EsmNetwork

    readout, sequences = EsmCache(esm_cache).readout, [UBIQUITIN, UBIQUITIN[:31], DISORDER]
    expected = dict(Encoder(readout, RuntimeConfig("cpu", padded=True)).encode(sequences))
    actual = dict(EsmNetwork(readout, None).encode(sequences))
    assert actual.keys() == expected.keys()
    for index, encoding in actual.items():
        for name, values in encoding.items():
            np.testing.assert_allclose(values, expected[index][name], atol=5e-3)


def test_cache_takes_esm_from_the_environments_directory(esm_cache, domain_table, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDCUT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FOLDCUT_ESM_DIR", str(tmp_path))
    result = run_train("esm", domain_table, "-o", shutil.copytree(esm_cache, tmp_path / "esm"), exit_code=2)
    assert f"{tmp_path} lacks config.json" in result.output


@require_programs("blastp")
def test_self_alignments_start_with_their_query(small_table, tmp_path):
    run_train("alignments", small_table, "-o", tmp_path, "--limit", 3)
    sequences = {example.sequence for example in load_examples(small_table)}
    alignments = [path.read_text().split()[1::2] for path in tmp_path.glob("*.a3m")]
    assert len(alignments) == 3
    assert all(rows[0] in sequences and len(rows) > 1 for rows in alignments)
