import io
import json
import mmap
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldcut
from foldcut.annotate.superfamily.alignment import compute_alignment_scores
from foldcut.annotate.superfamily.classifier import FAST_GRAPH_SUFFIX, Embedder, get_library_id
from foldcut.annotate.superfamily.library import FORMAT, open_library, open_model_library
from foldcut.core.config import RuntimeConfig
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY, load_card
from foldcut_training.namer.fast_graph import build_fast_graph

from support.commands import parse_tsv, run_command
from support.paths import DATA
from support.synthetic_chains import load_single_domains

UBIQUITIN_FILE = DATA / "1ubi_ca.pdb.gz"
# The search settings in the card that release 0.2.0 shipped.
RELEASED_SEARCH = {"shift": 0.25, "gap": 0.1, "aligned": 24, "aligned_a_family": 3, "threshold": 0.694}
RELEASED_SEARCH["weights"] = [-16.4885, 0.4252, 5.8416, 6.7222, 0.5931, 8.3889, 5.0558, -2.9196, 0.6494]


def build_library(directory, labels):
    (directory / "labels").write_text(labels)
    process = run_command("library", DATA, directory / "labels", "-o", directory / "library", program="foldcut-train")
    assert "2 domains of 2 superfamilies" in process.stderr
    return directory / "library"


def classify_ubiquitin(**options):
    return foldcut.predict(UBIQUITIN_FILE, annotate=True, **options)[0].domains[0]


def save_arrays(directory, arrays):
    np.savez(directory / "library.npz", **arrays)
    return directory


@pytest.fixture(scope="module")
def user_library(tmp_path_factory):
    labels = "id\tchain\tchopping\tsuperfamily\n3mht\tA\t1-186_285-327\t=mine\n1ubi_ca\t\t\tbeta-grasp\n"
    return build_library(tmp_path_factory.mktemp("user"), labels)


def test_a_users_library_gives_its_labels_in_process_and_on_a_server(user_library, serve):
    arguments = ["predict", DATA / "3mht.pdb.gz", UBIQUITIN_FILE, "--format", "domains"]
    table = run_command(*arguments, "--library", user_library).stdout
    rows = parse_tsv(table)
    assert [row["superfamily"] for row in rows] == ["'=mine", "", "beta-grasp"]
    assert {row["superfamily_name"] + row["topology"] for row in rows} == {""}
    assert run_command(*arguments, "--server", serve("structdomain", "--library", user_library).address).stdout == table


def test_a_users_library_with_cath_codes_has_names(tmp_path):
    labels = "3mhtA01 v4_2_0 3.40.50.150 1-186:A,285-327:A\n3mhtA02 v4_2_0 9.1.1.2 187-284:A\n"
    (result,) = foldcut.predict(DATA / "3mht.pdb.gz", annotate=True, library=build_library(tmp_path, labels))
    assert [(domain.superfamily, domain.topology) for domain in result.domains] == [
        ("3.40.50.150", "3.40.50"),
        ("9.1.1.2", None),
    ]


def test_a_users_library_can_be_rebuilt_from_itself(user_library, tmp_path):
    run_command("library", user_library, "-o", tmp_path, program="foldcut-train")
    assert open_library(tmp_path / "library.npz").to_bytes() == open_library(user_library / "library.npz").to_bytes()


def test_a_library_of_format_1_still_classifies(user_library, tmp_path):
    arrays = dict(np.load(user_library / "library.npz"))
    del arrays["sequences"], arrays["coordinates"]
    # Format 1 had six stages, of which the shipped settings decode the first three.
    arrays |= {"format": 1, "codes": np.tile(arrays["codes"], 2), "codebooks": np.tile(arrays["codebooks"], (2, 1, 1))}
    assert classify_ubiquitin(library=save_arrays(tmp_path, arrays)) == classify_ubiquitin(library=user_library)
    process = run_command("library", tmp_path, "-o", tmp_path / "new", program="foldcut-train")
    assert process.returncode == 2 and "stores no coordinates" in process.stderr


def test_a_model_card_of_the_previous_release_still_classifies(tmp_path):
    card = json.loads((SHIPPED_MODEL_DIRECTORY / "namer.json").read_text())
    del card["files"]["namer.fast.onnx"]
    for name in card["files"]:
        shutil.copy(SHIPPED_MODEL_DIRECTORY / name, tmp_path)
    (tmp_path / "namer.json").write_text(json.dumps(card | {"version": "old", "settings": {"search": RELEASED_SEARCH}}))
    domain = classify_ubiquitin(model_dir=tmp_path)
    assert (domain.superfamily, domain.topology) == ("3.10.20.90", "3.10.20")


def test_the_library_id_changes_with_the_librarys_content(user_library, tmp_path):
    library = open_library(user_library / "library.npz")
    (tmp_path / "library.npz").write_bytes(replace(library, superfamilies=library.superfamilies[::-1]).to_bytes())
    ids = [get_library_id(RuntimeConfig("cpu", library=directory)) for directory in (None, user_library, tmp_path)]
    assert len(set(ids)) == 3 and ids[1].startswith("custom-")


def test_a_missing_damaged_or_incompatible_library_is_a_setup_error(user_library, tmp_path):
    with pytest.raises(foldcut.SetupError, match="holds no library"):
        classify_ubiquitin(library=tmp_path)
    content = (user_library / "library.npz").read_bytes()
    middle = len(content) // 2
    for damaged in (b"", b"PK\3\4", content[:middle], content[:middle] + bytes(8) + content[middle + 8 :]):
        (tmp_path / "library.npz").write_bytes(damaged)
        with pytest.raises(foldcut.SetupError, match="damaged"):
            classify_ubiquitin(library=tmp_path)
    for change, message in (({"format": FORMAT + 1}, "newer foldcut"), ({"network": "0"}, "another network")):
        with pytest.raises(foldcut.SetupError, match=message):
            classify_ubiquitin(library=save_arrays(tmp_path, dict(np.load(io.BytesIO(content))) | change))


def test_the_shipped_library_is_memory_mapped_and_its_cosines_are_exact():
    library = open_model_library(load_card("namer"))
    assert len(np.unique(library.superfamilies)) > 6500
    assert isinstance(library.codes.base.base.obj, mmap.mmap)
    vectors = library.packed_embeddings / np.linalg.norm(library.packed_embeddings, axis=1, keepdims=True)
    cosines = library.compute_cosines(vectors[:9])
    assert np.abs(cosines - vectors[:9] @ vectors.T).max() < 1e-3
    assert np.array_equal(cosines[4:5], library.compute_cosines(vectors[4:5]))


def test_the_fast_graph_is_built_from_the_network_and_agrees_with_it():
    card, chain = load_card("namer"), load_single_domains()[9]
    assert card.read(FAST_GRAPH_SUFFIX) == build_fast_graph(card.read(".onnx"))
    traced = replace(card, files={"namer.onnx": card.files["namer.onnx"]})
    outputs = [Embedder(variant).embed_structure(chain.sequence, chain.coordinates) for variant in (card, traced)]
    for actual, expected in zip(*outputs, strict=True):
        assert np.abs(actual - expected).max() < 1e-4


def test_the_reference_command_exports_the_same_network_with_a_new_library(tmp_path):
    from foldcut_training.cli import main
    from foldcut_training.dataset import Example, save_examples

    chains = load_single_domains()
    for name, members in (("domains", chains[:8]), ("valid", chains)):
        examples = [
            Example(f"d{index}", chain.sequence, np.ones(len(chain), int), "", f"3.30.70.{index}", chain.coordinates)
            for index, chain in enumerate(members)
        ]
        save_examples(examples, tmp_path / f"{name}.tsv.gz")
    arguments = [
        tmp_path / "domains.tsv.gz",
        "--valid",
        tmp_path / "valid.tsv.gz",
        "--title=tiny",
        "-o",
        tmp_path / "out",
    ]
    main(["reference", *map(str, arguments)], standalone_mode=False)
    assert load_card("namer", tmp_path / "out").read(".onnx") == load_card("namer").read(".onnx")
    (result,) = foldcut.predict(chains[1], annotate=True, domains=1, model_dir=tmp_path / "out")
    assert (result.domains[0].nearest_superfamily, result.domains[0].nearest) == ("3.30.70.1", "d1")
    assert result.domains[0].nearest_confidence > 0.9 and result.segmentation.library.startswith("tiny-")


@given(st.integers(1, 40), st.lists(st.integers(1, 25), min_size=1, max_size=4), st.integers(0, 1000))
def test_alignment_scores_equal_smith_waterman(length, lengths, seed):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    query, targets = (rng.normal(size=(size, 2)).astype(np.float32) for size in (length, (lengths + 1).sum()))
    query, targets = (array / np.linalg.norm(array, axis=1, keepdims=True) for array in (query, targets))
    expected = []
    for target in np.split(targets, np.cumsum(lengths + 1)[:-1]):
        table = np.zeros((length + 1, len(target)))
        for i in range(1, length + 1):
            for j in range(1, len(target)):
                match = table[i - 1, j - 1] + query[i - 1] @ target[j] - 0.25
                table[i, j] = max(0, match, table[i - 1, j] - 0.1, table[i, j - 1] - 0.1)
        expected.append(table.max())
    assert compute_alignment_scores(query, targets, lengths, 0.25, 0.1) == pytest.approx(expected, abs=1e-3)
