"""Fake CUDA libraries that compute nothing, with which ONNX Runtime's CUDA provider loads and assigns nodes."""

import subprocess
from collections import defaultdict
from pathlib import Path

import onnxruntime

_PROVIDER = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
_ALLOCATE = "(void **pointer, size_t size) { return posix_memalign(pointer, 256, size); }"
_DEFINITIONS = {
    "cudaMalloc": _ALLOCATE,
    "cudaMallocHost": _ALLOCATE,
    "cudaHostAlloc": _ALLOCATE,
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
}


def build_fake_cuda(directory):
    """Compile each CUDA library that the provider links to into `directory`, for LD_LIBRARY_PATH."""
    headers = subprocess.check_output(["objdump", "-p", _PROVIDER], text=True).splitlines()
    libraries = [line.split()[1] for line in headers if line.split()[:1] == ["NEEDED"] and "libcu" in line]
    symbols = defaultdict(list)
    for symbol in subprocess.check_output(["nm", "-Du", "--format=just-symbols", _PROVIDER], text=True).split():
        name, _, library = symbol.partition("@")
        if name.lstrip("_").startswith("cu"):
            symbols[library or "libcuda.so.1"].append(name)
    for library in libraries:
        functions = [f"long {name}{_DEFINITIONS.get(name, '() { return 0; }')}" for name in symbols[library]]
        command = ["cc", "-w", "-shared", "-fPIC", "-x", "c", "-", "-o", directory / library]
        source = "\n".join(["#include <stdlib.h>", *functions])
        subprocess.run([*command, f"-Wl,-soname,{library},--default-symver"], input=source, text=True, check=True)


def list_cpu_operators(graph, data_directory):
    """Return the types of the nodes of the serialized `graph` that the CUDA provider leaves to the CPU."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_directory))
    session = onnxruntime.InferenceSession(graph, options, ["CUDAExecutionProvider", "CPUExecutionProvider"])
    subgraphs = [part for part in session.get_provider_graph_assignment_info() if part.ep_name.startswith("CPU")]
    return {node.op_type for subgraph in subgraphs for node in subgraph.get_nodes()}
