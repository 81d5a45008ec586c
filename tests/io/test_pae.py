"""Finding a predicted structure's PAE file, and mapping its tokens to residues."""

import gzip
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foldcut
from foldcut.io.discovery import discover_sources
from foldcut.io.sources import BytesSource, to_in_memory_source
from foldcut.io.stream_sources import StreamScanner

from support.inputs import build_tar, build_zip, format_pdb, read_chain, read_inputs, write_files
from support.paths import DATA

CHAIN = read_chain(DATA / "1ubi_ca.pdb.gz")
STRUCTURE = format_pdb(CHAIN).encode()


def build_matrix(size):
    return np.random.default_rng(size).integers(1, 120, (size, size)) / 4


def to_json(key, matrix, **fields):
    return json.dumps({key: matrix.tolist(), **fields}).encode()


def to_numpy(save, *arrays, **named_arrays):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named_arrays)
    return buffer.getvalue()


def read_with_pae(structure, pae):
    pae_file = BytesSource("x_pae.json", "", len(pae), pae)
    return read_inputs(BytesSource("x.pdb", "x", len(structure), structure, pae_file=pae_file), annotate=True)


MATRIX = build_matrix(76)
COLABFOLD_SUFFIX = "rank_001_alphafold2_ptm_model_3_seed_000"
ALPHAFOLD_DB = b"[" + to_json("predicted_aligned_error", MATRIX, max_predicted_aligned_error=31.75) + b"]"
OUTPUTS = {
    "AF-P1-F1-model_v4.pdb": ("AF-P1-F1-predicted_aligned_error_v4.json.gz", gzip.compress(ALPHAFOLD_DB)),
    "AF-P2-F1-model_v1.pdb": (
        "AF-P2-F1-predicted_aligned_error_v1.json",
        b"[" + to_json("distance", MATRIX.ravel()) + b"]",
    ),
    "fold_a_model_0.pdb": ("fold_a_full_data_0.json", to_json("pae", MATRIX, token_chain_ids=["B"] * 76)),
    "a/seed-1_sample-0/model.pdb": ("a/seed-1_sample-0/confidences.json", to_json("pae", MATRIX)),
    "b/b_model.pdb": ("b/b_confidences.json", b"\xef\xbb\xbf" + to_json("pae", MATRIX)),
    f"c_unrelaxed_{COLABFOLD_SUFFIX}.pdb": (f"c_scores_{COLABFOLD_SUFFIX}.json", to_json("pae", MATRIX)),
    "z_model_0.pdb": ("pae_z_model_0.npz", to_numpy(np.savez_compressed, pae=MATRIX)),
    "pred.rank_0.pdb": ("pae.rank_0.npy", to_numpy(np.save, MATRIX)),
    "unrelaxed_model_1_ptm_pred_0.pdb": ("pae_model_1_ptm_pred_0.json", ALPHAFOLD_DB),
}
FILES = dict(sorted([*((name, STRUCTURE) for name in OUTPUTS), *OUTPUTS.values(), ("plddt_z_model_0.npz", b"")]))
ARCHIVES = {
    "a.tar": build_tar(FILES),
    "a.tar.gz": build_tar(FILES, "w:gz"),
    "a.zip": build_zip(FILES),
    "nested.zip": build_zip({"inner.tar.gz": build_tar(FILES, "w:gz")}),
}


@pytest.mark.parametrize("layout", ["directory", "named files", "upload", "other machine", *ARCHIVES])
def test_every_predictors_matrix_is_found(tmp_path, caplog, layout):
    inputs = write_files(tmp_path, {layout: ARCHIVES[layout]} if layout in ARCHIVES else FILES)
    if layout == "named files":
        inputs = [tmp_path / name for name in FILES]
    elif layout == "upload":
        inputs = list(StreamScanner(with_pae=True).scan_files(FILES.items()))
    elif layout == "other machine":
        inputs = list(map(to_in_memory_source, discover_sources(tmp_path, with_pae=True)))
    results = read_inputs(inputs, annotate=True)
    assert [np.array_equal(result.chain.pae, MATRIX) for result in results] == [True] * len(OUTPUTS)
    assert not caplog.text


def test_pae_is_not_read_unless_the_output_needs_it(tmp_path):
    write_files(tmp_path, {"a.pdb": STRUCTURE, "a_pae.json": "{"})
    assert read_inputs(tmp_path)[0].chain.pae is None
    assert "a_pae.json cannot be used" in str(read_inputs(tmp_path, annotate=True)[0].error)


def test_pae_file_alone_is_an_error(tmp_path):
    write_files(tmp_path, {"a_pae.json": ALPHAFOLD_DB, "renamed.json": ALPHAFOLD_DB})
    for path in tmp_path.iterdir():
        assert "give the structure beside it" in str(read_inputs(path)[0].error)


def test_digest_covers_the_pae_file(tmp_path):
    digests = set()
    for content in (ALPHAFOLD_DB, to_json("pae", MATRIX)):
        (source,) = discover_sources(write_files(tmp_path, {"a.pdb": STRUCTURE, "a_pae.json": content}), with_pae=True)
        digests.add(source.compute_digest())
    assert len(digests) == 2


def test_truncated_tar_keeps_its_earlier_members(tmp_path):
    content = build_tar({"a.pdb": STRUCTURE, "a_pae.json": ALPHAFOLD_DB, "b_pae.json": ALPHAFOLD_DB}, "w:gz")
    first, failure = read_inputs(write_files(tmp_path, {"a.tar.gz": content[:-2000]}), annotate=True)
    assert np.array_equal(first.chain.pae, MATRIX)
    assert "truncated" in str(failure.error)


def format_atom(name, residue, chain_name, number, x):
    atom_id = f"{name:^4} {residue:>3} {chain_name}{number:4}"
    return f"HETATM  900 {atom_id}    {x:8.3f}  50.000  50.000  1.00 50.00{name[0]:>12}\n"


@pytest.mark.parametrize("modified_token_count", [3, 1], ids=["alphafold 3", "boltz-2"])
def test_ligands_and_modified_residues_shift_the_tokens(modified_token_count):
    lines = STRUCTURE.decode().splitlines(True)[:-1]
    phosphoserine = lines[19].replace("ATOM  ", "HETATM").replace("SER", "SEP")
    lines[19] = format_atom("N", "SEP", "A", 20, 1) + phosphoserine + format_atom("P", "SEP", "A", 20, 2)
    ligand = "".join(format_atom(name, "LIG", "B", 1, x) for x, name in enumerate(("C1", "C2", "H1", "O1")))
    second_chain = format_pdb(replace(CHAIN, name="C", coordinates=CHAIN.coordinates + 40))
    matrix = build_matrix(75 + modified_token_count + 3 + 76)
    first, second = read_with_pae(("".join(lines) + ligand + second_chain).encode(), to_json("pae", matrix))
    tokens = [*range(19), 19 + modified_token_count // 2, *range(19 + modified_token_count, 75 + modified_token_count)]
    assert np.array_equal(first.chain.pae, matrix[np.ix_(tokens, tokens)])
    assert np.array_equal(second.chain.pae, matrix[-76:, -76:])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (to_json("pae", build_matrix(77)), "has 77 rows, and the structure has 76 tokens"),
        (to_json("pae", MATRIX[:, :70]), "must be square"),
        (to_json("pae", MATRIX, token_chain_ids=["A"] * 70 + ["B"] * 6), "chains from the tokens [1, 71]"),
        (to_json("pae", -MATRIX), "at least 0"),
        (ALPHAFOLD_DB[:-900], "truncated"),
        (to_numpy(np.save, MATRIX)[:-900], "truncated"),
        (to_numpy(np.save, np.array([{}])), "not a matrix"),
    ],
    ids=["size", "shape", "chains", "negative", "truncated json", "truncated npy", "pickle"],
)
def test_matrix_that_does_not_fit_is_an_error(content, cause):
    assert cause in str(read_with_pae(STRUCTURE, content)[0].error)


def test_score_file_without_a_matrix_gives_no_pae():
    assert read_with_pae(STRUCTURE, b'{"plddt": [50]}')[0].chain.pae is None


@given(st.sampled_from(sorted(OUTPUTS)), st.integers(0, 200), st.binary(max_size=8))
def test_corruption_gives_a_chain_or_an_input_error(name, offset, noise):
    _, content = OUTPUTS[name]
    (result,) = read_with_pae(STRUCTURE, content[:offset] + noise + content[offset + 4 :])
    assert result.chain or isinstance(result.error, foldcut.InputError)
