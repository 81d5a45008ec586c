import gzip
import hashlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from foldcut.inference.device import resolve_device

from support.commands import invoke_predict, parse_tsv, run_command
from support.inputs import UBIQUITIN, build_polyubiquitin, format_pdb, read_inputs
from support.paths import BIN, DATA, EXAMPLE, FASTA

UBIQUITIN_MD5 = hashlib.md5(UBIQUITIN.encode()).hexdigest()
CHAIN_COLUMNS = "id chain length sequence_md5 n_domains chopping positions confidence method source error"
TRACE = DATA / "1ubi_ca.pdb.gz"


def test_chain_table_has_an_error_row_for_a_missing_file():
    process = run_command("predict", DATA / "1A8O.cif.gz", "missing.pdb", FASTA)
    assert process.returncode == 1
    assert process.stdout.startswith(CHAIN_COLUMNS.replace(" ", "\t") + "\n")
    structure, missing, *_, sequence = parse_tsv(process.stdout)
    assert (structure["chain"], structure["chopping"], structure["positions"]) == ("A", "151-220", "1-70")
    assert re.fullmatch("missing.pdb: .*No such file or directory", missing["error"])
    assert (sequence["id"], sequence["chain"], sequence["sequence_md5"]) == ("1UBI_A", "", UBIQUITIN_MD5)
    assert (structure["method"][:10], sequence["method"][:7]) == ("structnet-", "seqnet-")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        [EXAMPLE, "--method", "x"],
        [EXAMPLE, "--resume"],
        [EXAMPLE, "-o", "/no/such/directory/x"],
        [EXAMPLE, "-o", EXAMPLE],
        [EXAMPLE, "--model-dir", DATA],
    ],
)
def test_usage_error_exits_with_2(arguments):
    assert invoke_predict(*arguments, status=2).stdout == ""


@pytest.mark.skipif(resolve_device("auto") == "cuda", reason="this machine has a GPU")
def test_unavailable_cuda_is_an_error():
    for process in (
        run_command("predict", EXAMPLE, "--device", "cuda"),
        run_command("structdomain", "--device", "cuda", program="foldcut-serve"),
    ):
        assert process.returncode == 2
        assert "cuda cannot be used" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [(["--help"], {"numpy"}), (["predict", EXAMPLE], {"scipy", "torch", "grpc", "rich"})],
)
def test_only_what_is_needed_is_imported(arguments, forbidden_modules):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "foldcut", *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & forbidden_modules


def test_a_terminal_gets_a_progress_bar(tmp_path):
    controller, terminal = pty.openpty()
    subprocess.run(
        [BIN / "foldcut", "predict", DATA, "-o", tmp_path / "out"],
        stderr=terminal,
        check=True,
        env=os.environ | {"TERM": "xterm"},
    )
    assert b"inputs" in os.read(controller, 65536)


def test_ids_are_escaped_in_tsv_and_exact_in_jsonl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=cmd()", 'tab\there\n"', '"quoted']
    for name in names:
        shutil.copy(TRACE, tmp_path / f"{name}.pdb.gz")
    arguments = [f"{name}.pdb.gz" for name in names]
    assert [row["id"] for row in parse_tsv(invoke_predict(*arguments).stdout)] == [
        "'=cmd()",
        'tab\\there\\n"',
        '"quoted',
    ]
    assert [
        json.loads(line)["id"] for line in invoke_predict(*arguments, "--format", "jsonl").stdout.splitlines()
    ] == names


def test_jsonl(tmp_path):
    chain, _ = build_polyubiquitin(2, linker=40)
    (tmp_path / "model.pdb").write_text(format_pdb(chain, chain.plddt))
    record = json.loads(invoke_predict(tmp_path / "model.pdb", "--format", "jsonl", "--boundaries").stdout)
    ((first, last),) = record["domains"][1]["segments"]
    assert record["positions"].endswith(f",{first}-{last}")
    assert record["domains"][1]["sequence_md5"] == hashlib.md5(chain.sequence[first - 1 : last].encode()).hexdigest()
    assert record["domains"][1]["mean_plddt"] > 88
    assert len(record["boundary"]) == len(chain)


@pytest.mark.parametrize("to_file", [False, True])
def test_other_tools_tables(tmp_path, to_file):
    def predict_table(format):
        output = ["-o", tmp_path / "t"] if to_file else []
        process = invoke_predict(TRACE, DATA / "4ZHL.cif.gz", "missing.pdb", "--format", format, *output, status=1)
        return [line.split("\t") for line in ((tmp_path / "t").read_text() if to_file else process.stdout).splitlines()]

    chainsaw, merizo, ted = map(predict_table, ("chainsaw", "merizo", "ted"))
    assert chainsaw[0] == ["chain_id", "sequence_md5", "nres", "ndom", "chopping", "confidence", "time_sec"]
    assert chainsaw[1][:4] == ["1ubi_ca", UBIQUITIN_MD5, "76", "1"]
    assert [(row[0], row[4][:3]) for row in chainsaw[2:]] == [("4ZHL_U", "16-"), ("4ZHL_P", "NUL")]
    assert [row[:4] for row in ted] == [row[:4] for row in chainsaw[1:]]
    assert ted[1][4] == parse_tsv(invoke_predict(DATA / "4ZHL.cif.gz").stdout)[0]["positions"]
    assert merizo[0] == ["input", "nres", "nres_dom", "nres_ndr", "ndom", "pIoU", "runtime", "result"]
    assert (merizo[3][:5], merizo[3][7]) == (["4ZHL_P.cif.gz", "10", "0", "10", "0"], "")


def test_chainsaws_insertion_codes(tmp_path):
    chain = read_inputs(TRACE)[0].chain
    (tmp_path / "a.pdb").write_text(format_pdb(replace(chain, insertion_codes="A" * 76)))
    assert re.fullmatch(
        r"1A-7\dA", parse_tsv(invoke_predict(tmp_path / "a.pdb", "--format", "chainsaw").stdout)[0]["chopping"]
    )


def test_evaluate_ignores_unjudged_residues_and_counts_spurious_domains(tmp_path):
    (tmp_path / "truth.tsv").write_text(f"id\tchopping\tunjudged\tsequence\na\t1-50\t51-80\t{'A' * 160}\n")
    (tmp_path / "predicted.tsv").write_text("id\tchopping\na\t6-80,121-160\n")
    scores = json.loads(run_command("evaluate", "truth.tsv", "predicted.tsv", "--json", cwd=tmp_path).stdout)
    names = ("iou", "outside_taken", "inside_kept", "spurious", "small_found")
    assert [scores[name] for name in names] == [0.9, 0.5, 0.9, 0.5, 1]


def test_a_gzipped_output(tmp_path):
    invoke_predict(TRACE, "-o", tmp_path / "out.tsv.gz")
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode() == invoke_predict(TRACE).stdout


def test_evaluate(tmp_path):
    (tmp_path / "truth.tsv").write_text(f"id\tchopping\tsequence\na\t1-50,51-100\t{'A' * 100}\nb\t1-60\t{'A' * 60}\n")
    (tmp_path / "whole.tsv").write_text("id\tchopping\tpositions\na\t201-300\t1-100\n")
    exact_records = [
        {"id": "a", "chopping": "1-50,51-100", "boundary": [0] * 45 + [1] * 20 + [0] * 35},
        {"id": "b", "chopping": "1-60", "boundary": [0] * 60},
    ]
    (tmp_path / "exact.jsonl").write_text(
        "".join(json.dumps(row | {"boundary_threshold": 0.5}) + "\n" for row in exact_records)
    )
    process = run_command("evaluate", "truth.tsv", "whole.tsv", "exact.jsonl", "--json", cwd=tmp_path)
    whole, best = map(json.loads, process.stdout.splitlines())
    assert (whole["iou"], whole["missing"], whole["accuracy"]) == (0.125, 1, 0.5)
    assert (best["iou"], best["iou_diff"], best["iou_diff_low"]) == (1, 0.875, 0.75)
    assert (best["curve_precision"], best["curve_recall"], best["curve_class_mcc"]) == (0.5, 1, 1)
    assert "'sequence'" in run_command("evaluate", "whole.tsv", "whole.tsv", cwd=tmp_path).stderr
