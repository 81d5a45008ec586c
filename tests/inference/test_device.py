"""The GPU's code path without a GPU: the probe and `foldcut check`."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import foldcut
from foldcut.core.config import RuntimeConfig
from foldcut.core.envelope import Envelope
from foldcut.diagnostics.model_check import MAX_DEVICE_DIFFERENCE, build_smoke_test, validate_smoke_tests
from foldcut.diagnostics.ubiquitin import build_ubiquitin
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY
from foldcut.inference.sessions import BUILT_FOR_CUDA, summarise_cuda_error
from foldcut.methods.registry import METHODS
from foldcut.run.job import JobConfig
from foldcut.run.tasks import process_batch

from support.commands import require_programs, run_command
from support.inputs import UBIQUITIN, read_chain
from support.paths import DATA

TRACE = DATA / "1ubi_ca.pdb.gz"
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cuInit(int flags) {
    FILE *callers = fopen(getenv("CALLERS"), "a");
    fprintf(callers, "%d\\n", getppid());
    fclose(callers);
    if (getenv("CRASH")) _exit(9);
    return atoi(getenv("STATUS"));
}
int cuDeviceGet(int *device, int number) { return 0; }
int cuDriverGetVersion(int *version) { *version = atoi(getenv("VERSION")); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 7; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = 1 << 30; return 0; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """A fake libcuda, which records the parent of each process that starts it."""
    directory = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", directory / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(directory), "STATUS": "0", "VERSION": "99000"}


@require_programs("cc")
@pytest.mark.skipif(not BUILT_FOR_CUDA, reason="this ONNX Runtime has no CUDA")
class TestTheProbe:
    @pytest.mark.parametrize(
        ("state", "cause"),
        [
            ({"STATUS": "100"}, "finds no GPU"),
            ({"VERSION": "11040"}, "driver is for CUDA 11.4"),
            ({"CRASH": "1"}, "CUDA crashed"),
            ({}, "CUDA"),  # its libraries are missing, or cannot start on the fake driver
        ],
    )
    def test_what_is_missing_is_one_line(self, driver, tmp_path, state, cause):
        process = run_command("check", "--device=cuda", env=driver | state | {"CALLERS": str(tmp_path / "callers")})
        assert (process.returncode, process.stdout) == (2, "")
        (line,) = process.stderr.splitlines()
        assert cause in line
        assert len(line) < 300

    def test_auto_probes_once_in_a_child_and_then_uses_the_cpu(self, driver, tmp_path):
        script = "from foldcut.inference.device import resolve_device\nprint(resolve_device('auto'), end='')"
        environment = os.environ | driver | {"CALLERS": str(tmp_path / "callers")}
        with subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE) as process:
            assert process.stdout.read() == b"cpu"
        assert (tmp_path / "callers").read_text().split() == [str(process.pid)]

    def test_a_worker_is_told_what_its_parent_found(self, driver, tmp_path):
        script = (
            "from foldcut.inference.device import probe_gpu\n"
            "from foldcut.run.worker import WorkerProcess\n"
            "assert probe_gpu() == WorkerProcess().call(probe_gpu)"
        )
        environment = os.environ | driver | {"STATUS": "100", "CALLERS": str(tmp_path / "callers")}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        assert len((tmp_path / "callers").read_text().split()) == 1


def test_cuda_errors_are_summarised():
    signature = "std::conditional_t<THRW, void, onnxruntime::common::Status> onnxruntime::CudaCall(ERRTYPE) " * 9
    assert "no code for this GPU" in summarise_cuda_error(f"{signature} CUDA failure 209: no kernel image is available")
    assert "cuDNN 9 is missing" in summarise_cuda_error(
        f"{signature} cuDNN is unavailable for CUDA Execution Provider: x"
    )
    other = summarise_cuda_error(
        f"{signature}\nCUDA failure 214: uncorrectable ECC error ; GPU=0 ; hostname=a ; file=b.cc"
    )
    assert other.endswith("uncorrectable ECC error")
    assert len(other) < 300


def test_ubiquitin_equals_its_pdb_entry():
    entry = read_chain(TRACE)
    assert build_ubiquitin().sequence == entry.sequence == UBIQUITIN
    assert build_ubiquitin().coordinates == pytest.approx(entry.coordinates, abs=0.051)


def test_check_passes_every_shipped_model():
    process = run_command("check", "--device=cpu")
    assert process.returncode == 0, process.stdout + process.stderr
    labels = [line.split()[0] for line in process.stdout.splitlines()[3:]]
    assert [label.partition("-")[0] for label in labels] == [*METHODS, "features", "namer", "seqnamer"]


def test_a_gpus_graphs_are_compared_with_the_cpus():
    tasks = [build_smoke_test(JobConfig(runtime=RuntimeConfig("cpu", padded=True)), build_ubiquitin(2))]
    (envelope,) = process_batch(tasks)
    (result,) = envelope.results
    (difference,) = validate_smoke_tests(tasks, [envelope])
    assert difference < MAX_DEVICE_DIFFERENCE / 10

    details = replace(result.segmentation.details, pair_map=result.segmentation.details.pair_map * 0.9)
    wrong = replace(result, segmentation=replace(result.segmentation, details=details))
    with pytest.raises(foldcut.SetupError, match="differ from the CPU's"):
        validate_smoke_tests(tasks, [Envelope(result.source, [wrong])])


def copy_structnet(directory, edit_graph):
    """Copy the shipped structnet to `directory`, and apply `edit_graph` to its graph."""
    for path in SHIPPED_MODEL_DIRECTORY.glob("structnet.*"):
        shutil.copy(path, directory)
    card, model = json.loads((directory / "structnet.json").read_text()), onnx.load(directory / "structnet.onnx")
    edit_graph(model.graph)
    (directory / "structnet.onnx").write_bytes(model.SerializeToString())
    card["files"]["structnet.onnx"] = hashlib.sha256(model.SerializeToString()).hexdigest()
    (directory / "structnet.json").write_text(json.dumps(card))
    return directory


def scale_logits(factor):
    def edit_graph(graph):
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), "factor"))
        for output in graph.output:
            graph.node.append(onnx.helper.make_node("Mul", [output.name, "factor"], [f"{output.name}_changed"]))
            output.name += "_changed"

    return edit_graph


def test_a_server_serves_a_weak_model_and_says_so(serve, tmp_path):
    server = serve("structdomain", "--model-dir", copy_structnet(tmp_path, scale_logits(-1)))
    (warning,) = [line["message"] for line in server.read_log() if line["level"] == "warning"]
    assert warning.startswith("structnet ") and warning.endswith("1 x ubiquitin is segmented as no domain")


def test_a_server_does_not_start_with_a_broken_model(tmp_path):
    directory = copy_structnet(tmp_path, scale_logits(np.nan))
    process = run_command(
        "structdomain", "--listen=127.0.0.1:0", "--jobs=1", "--model-dir", directory, program="foldcut-serve"
    )
    assert process.returncode == 2
    assert json.loads(process.stderr.splitlines()[-1])["message"].startswith("structnet ")
