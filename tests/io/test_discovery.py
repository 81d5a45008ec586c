import itertools
import shutil

import foldcomp
import pytest

import foldcut

from support.commands import parse_tsv, run_command
from support.inputs import UBIQUITIN, build_tar, build_zip, read_gzip_text, read_inputs
from support.paths import DATA

PDB, CIF = (DATA / "1A8O.pdb.gz").read_bytes(), (DATA / "1A8O.cif.gz").read_bytes()
MEMBERS = {
    "set/AF-P1-F1-model_v4.cif.gz": CIF,
    "set/AF-P1-F1-model_v4.pdb.gz": PDB,
    "set/AF-1-predicted_aligned_error_v4.json": b"{}",
    "__MACOSX/set/._AF-P1-F1-model_v4.pdb.gz": b"\0",
    "README": b"words",
    "set/AF-P2-F1-model_v4.pdb.gz": PDB,
    "set/broken.pdb": b"<html>",
    "set/AF-P2-F1-model_v4.cif.gz": CIF,
    "set/more.fasta": f">u\n{UBIQUITIN}\n".encode(),
}


def write_archive(path):
    tar_mode = "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}"
    path.write_bytes(build_zip(MEMBERS) if path.suffix == ".zip" else build_tar(MEMBERS, tar_mode))
    return path


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.xz", "a.zip"])
def test_archive_gives_one_result_per_structure(tmp_path, name):
    results = read_inputs(write_archive(tmp_path / name))
    assert [(result.id, result.chain and len(result.chain)) for result in results] == [
        ("AF-P1-F1-model_v4", 70),
        ("AF-P2-F1-model_v4", 70),
        ("broken", None),
        ("u", 76),
    ]
    assert results[0].source.name == f"{tmp_path / name}:set/AF-P1-F1-model_v4.pdb.gz"


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_truncated_archive_keeps_earlier_members_and_fails(tmp_path, name):
    path = write_archive(tmp_path / name)
    path.write_bytes(path.read_bytes()[: len(CIF) + len(PDB) + 12_000])
    results = read_inputs(path)
    assert len(results[0].chain) == 70
    assert "truncated" in str(results[-1].error)


def test_directory_scan_is_recursive_and_skips_hidden_files_and_cycles(tmp_path):
    for name in ("b/deep/x.pdb.gz", "a.pdb.gz", ".git/y.pdb.gz", "b/._z.pdb.gz"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(PDB)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    (tmp_path / "empty").mkdir()
    assert [result.id for result in read_inputs(tmp_path)] == ["a", "x"]
    assert "holds no structure" in str(read_inputs(tmp_path / "empty")[0].error)


def test_lists_and_standard_input(tmp_path):
    shutil.copy(DATA / "1A8O.pdb.gz", tmp_path / "with space.pdb.gz")
    (tmp_path / "paths.txt").write_text(f"missing.pdb\r\n\r\nwith space.pdb.gz\r\n{DATA / '1ejg.pdb.gz'}")
    assert [(row.id, bool(row.error)) for row in read_inputs(tmp_path / "paths.txt")] == [
        ("missing", True),
        ("with space", False),
        ("1ejg", False),
    ]
    for piped, length in (
        (f"{DATA / '1ejg.pdb.gz'}\n", "46"),
        (read_gzip_text(DATA / "1A8O.cif.gz"), "70"),
        (UBIQUITIN, "76"),
    ):
        assert [row["length"] for row in parse_tsv(run_command("predict", "-", stdin=piped).stdout)] == [length]


def test_foldcomp_files_and_databases(tmp_path):
    lines = [
        line
        for line in read_gzip_text(DATA / "1LCD.pdb.gz").partition("ENDMDL")[0].splitlines(True)
        if line[:4] == "ATOM" and line[21] == "A"
    ]
    compressed = foldcomp.compress("lac", "".join(line for line in lines if line[77] != "H"))
    (tmp_path / "one.fcz").write_bytes(compressed)
    (tmp_path / "db").write_bytes(compressed + b"\0" + compressed[:90] + b"\0")
    (tmp_path / "db.index").write_text(f"0\t0\t{len(compressed) + 1}\n7\t{len(compressed) + 1}\t91\n")
    (tmp_path / "db.lookup").write_text("7\tdamaged\t0\n0\twhole.pdb\t0\n")
    (tmp_path / "db.dbtype").write_bytes(bytes(4))
    results = foldcut.predict(tmp_path, jobs=1)
    assert [(result.id, result.n_domains) for result in results] == [("whole", 1), ("damaged", 0), ("one", 1)]
    assert results[1].error


def test_infinite_input_is_consumed_lazily():
    consumed = itertools.count()
    results = foldcut.predict_iter((DATA / "1ubi_ca.pdb.gz" for _ in consumed), jobs=1)
    assert [result.n_domains for result in itertools.islice(results, 50)] == [1] * 50
    assert next(consumed) < 500
