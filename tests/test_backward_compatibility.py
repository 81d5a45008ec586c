"""What users stored with an earlier release still opens, and the gRPC API is compatible."""

import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

import foldcut
from foldcut.output.formats import FORMATS

from support.commands import invoke_predict, read_files, require_programs, run_command
from support.inputs import UBIQUITIN, read_inputs
from support.paths import DATA, EXAMPLE, GENERATED_DATA, ROOT

RELEASE = "68ab176"
INPUTS = ["peptide.fasta", "../data/1A8O.pdb.gz"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    process = subprocess.run(["git", "archive", RELEASE, "protos", "src/foldcut/models"], cwd=ROOT, capture_output=True)
    if process.returncode:
        pytest.skip("the release is not in this checkout's history")
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def working_directory(tmp_path):
    """A directory from which `INPUTS`, the paths in the released tables, resolve."""
    (tmp_path / "data").symlink_to(DATA)
    (tmp_path / "cwd").mkdir()
    shutil.copy(GENERATED_DATA / "peptide.fasta", tmp_path / "cwd")
    return tmp_path / "cwd"


@pytest.fixture
def copy_released_table(tmp_path, monkeypatch):
    """Return a function that copies the table and the index that release 0.2.0 wrote for 1A8O in a format."""
    monkeypatch.chdir(DATA)
    monkeypatch.setattr("foldcut.output.resume.settings.VERSION", "99.0")

    def copy_table(format, name):
        shutil.copy(GENERATED_DATA / f"0.2.0.{format}", tmp_path / name)
        shutil.copy(GENERATED_DATA / f"0.2.0.{format}.index", tmp_path / f".{name}.index")

    return copy_table


@pytest.mark.parametrize("name", ["out", "out.partial"])
def test_released_chain_table_resumes(tmp_path, copy_released_table, name):
    copy_released_table("tsv", name)
    invoke_predict("1ejg.pdb.gz", "-o", tmp_path / "out", "--resume", status=2)
    invoke_predict("1A8O.pdb.gz", "1ejg.pdb.gz", "-o", tmp_path / "out", "--resume")
    assert (tmp_path / "out").read_text() == invoke_predict("1A8O.pdb.gz", "1ejg.pdb.gz").stdout


@pytest.mark.parametrize("name", ["out", "out.partial"])
def test_released_domain_table_is_neither_extended_nor_replaced(tmp_path, copy_released_table, name):
    copy_released_table("domains", name)
    before = read_files(tmp_path)
    result = invoke_predict("1A8O.pdb.gz", "--format", "domains", "-o", tmp_path / "out", "--resume", status=2)
    assert "foldcut 0.2.0 wrote the file" in result.stderr
    assert read_files(tmp_path) == before


def test_domain_table_starts_with_the_released_columns():
    released = (GENERATED_DATA / "0.2.0.domains").read_text().splitlines()[0]
    assert FORMATS["domains"].header.startswith(released + "\t")


@pytest.mark.parametrize("format", ["tsv", "jsonl"])
def test_a_table_is_scored(tmp_path, format):
    (tmp_path / "truth.tsv").write_text(f"id\tchopping\tsequence\n1A8O\t1-70\t{'A' * 70}\n")
    assert (
        json.loads(
            run_command("evaluate", tmp_path / "truth.tsv", GENERATED_DATA / f"0.1.0.{format}", "--json").stdout
        )["iou"]
        == 1
    )


def test_jsonl_has_every_released_field(working_directory):
    released = json.loads((GENERATED_DATA / "0.1.0.jsonl").read_text().splitlines()[1])
    current = json.loads(run_command("predict", INPUTS[1], "--format", "jsonl", cwd=working_directory).stdout)
    assert released.keys() <= current.keys()
    assert released["domains"][0].keys() <= current["domains"][0].keys()


def test_released_feature_file_opens():
    (result,) = read_inputs(GENERATED_DATA / "peptide.fasta", method="distdom", profiles=GENERATED_DATA)
    with np.load(GENERATED_DATA / "peptide.npz") as stored:
        assert np.array_equal(result.chain.features.profile, stored["profile"])
        assert np.array_equal(result.chain.features.distances, stored["distances"])
    assert set(result.chain.features.sources.values()) == {"estimated"}


@pytest.mark.parametrize(
    ("method", "input", "chopping"),
    [
        ("structnet", EXAMPLE, "4-109_244-349,110-243_350-377"),
        ("hybrid", EXAMPLE, None),
        ("seqnet", UBIQUITIN, "1-76"),
        ("distdom", UBIQUITIN, "1-76"),
    ],
    ids=lambda value: value if value in ("structnet", "hybrid", "seqnet", "distdom") else "",
)
def test_released_model_directory_gives_its_results(release, method, input, chopping):
    directory = release / "src" / "foldcut" / "models"
    result = foldcut.predict(input, method, model_dir=directory, annotate=True)[0]
    assert result.segmentation.method == f"{method}-{json.loads((directory / f'{method}.json').read_text())['version']}"
    assert result.chopping == chopping if chopping else result.n_domains == 2


@require_programs("buf")
def test_the_api_has_no_breaking_change(release):
    subprocess.run(["buf", "breaking", ROOT / "protos", "--against", release / "protos"], check=True)
