"""Each benchmark runs to completion on tiny input, and prints its figures. No timing is asserted."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.paths import ROOT

BENCHMARK_DIRECTORY = ROOT / "benchmarks"


@pytest.fixture
def run_benchmark(data_directory):
    def run_script(name, *options):
        command = [sys.executable, BENCHMARK_DIRECTORY / f"{name}.py", data_directory, "--scale=0.001", *options]
        process = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert process.returncode == 0, process.stderr
        parts = [part.partition("\n") for part in process.stdout.split("\n## ")[1:]]
        assert parts
        assert not [part_name for part_name, _, output in parts if not re.search(r"\d", output)]
        return process.stdout

    return run_script


def test_every_benchmark_has_a_smoke_test():
    names = {path.stem for path in BENCHMARK_DIRECTORY.glob("*.py")} - {"measure"}
    assert {f"test_{name}" for name in names} <= globals().keys()


def test_accuracy(run_benchmark):
    output = run_benchmark("accuracy", "--jobs=1", "--sets=ted/|test_cath|benchmark2")
    assert output.count("ted_uniprot_found 1.000") == 3
    assert "peer: iou 1.000" in output
    assert "of 2 chains" in output
    assert "differ by up to 0.00000" in output


def test_release(run_benchmark):
    if subprocess.run(["git", "cat-file", "-e", "d5318cb"], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("release 0.2.0 is not in this checkout's history")
    assert run_benchmark("release", "--every=1").count("in 0.2.0") == 11


def test_structures(run_benchmark, tmp_path):
    script = tmp_path / "peer.sh"
    script.write_text("printf 'id\\tcpu_s\\nfused\\t3\\nsingle\\t1\\n' > \"$3\"\n")
    assert "chainsaw: 2000 ms per chain" in run_benchmark("structures", f"--peers=sh {script}", "--peer-names=chainsaw")


def test_idle_cores(run_benchmark):
    assert run_benchmark("idle_cores").count("equal results: True") == 3


def test_proteome(run_benchmark):
    assert "20 structures" in run_benchmark("proteome")


def test_large_inputs(run_benchmark):
    assert "3,000 more names" in run_benchmark("large_inputs")


def test_serving(run_benchmark):
    output = run_benchmark("serving")
    assert "each once and in order: True" in output
    assert "oversized: RESOURCE_EXHAUSTED" in output


def test_gpu(data_directory):
    inputs = "--sequences", "proteins/human_proteome.fasta.gz", "--structures", "proteins/fragments"
    command = [sys.executable, BENCHMARK_DIRECTORY / "gpu.py", *inputs, "--only", "padding", "structures"]
    environment = os.environ | {"FOLDCUT_EMULATE_GPU": "1"}
    output = subprocess.check_output(command, cwd=data_directory, env=environment, text=True, timeout=600)
    assert "in 2 windows" in output
    assert "over 1 chains, of which 0 failed" in output


def test_names(run_benchmark):
    assert "from structure" in run_benchmark("names", "--only", "structures", "sequences")


def test_clustering(run_benchmark):
    assert "2 domains in 2 clusters" in run_benchmark("clustering")


@pytest.mark.skipif(not shutil.which("mkdssp"), reason="mkdssp not on PATH")
def test_secondary_structure(run_benchmark):
    assert "1 chains" in run_benchmark("secondary_structure")


def test_ablations(run_benchmark, data_directory, tmp_path):
    from foldcut_training.cli import main

    main(["esm", str(data_directory / "sequences/train.tsv.gz"), "-o", str(tmp_path)], standalone_mode=False)
    assert "ungated: F1" in run_benchmark("ablations", f"--cache={tmp_path}", "--variants=ungated")
