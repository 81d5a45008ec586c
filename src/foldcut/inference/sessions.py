"""Opens ONNX Runtime sessions, and explains CUDA's errors."""

import contextlib
import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldcut.core.arrays import Floats
from foldcut.errors import SetupError

from .device import CudaError, is_gpu_emulated
from .graph_client import Feed, open_on_device
from .graph_client import Session as Session

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import
import onnxruntime

RUNTIME_VERSION: str = onnxruntime.__version__
BUILT_FOR_CUDA = int((getattr(onnxruntime, "cuda_version", "") or "0").partition(".")[0])
"""The major version of CUDA that this build of ONNX Runtime needs, or 0 if it has none."""

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4  # failures arrive as exceptions
# These passes are a third of the time that opening takes, and `optimize_graph` has run them at export.
_DISABLED_OPTIMIZERS = {"CommonSubexpressionElimination", "ConstantSharing", "TransposeOptimizer"}

_NO_LIBRARIES = f"the CUDA {BUILT_FOR_CUDA} libraries are missing; foldcut's `cuda` extra has them"
OUT_OF_MEMORY_CAUSE = "the GPU has too little free memory"
_CUDA_CAUSES = {  # a substring of ONNX Runtime's message, and the cause to report
    "no kernel image": "this build of ONNX Runtime has no code for this GPU's compute capability",
    "driver version is insufficient": f"the NVIDIA driver is too old for CUDA {BUILT_FOR_CUDA}",
    "busy or unavailable": "the GPU is in exclusive mode, and another process has it",
    "out of memory": OUT_OF_MEMORY_CAUSE,
    "failed to allocate": OUT_OF_MEMORY_CAUSE,
    "cudnn is unavailable": "cuDNN 9 is missing; foldcut's `cuda` extra has it",
    "cannot open shared object": _NO_LIBRARIES,
}
_MAX_CAUSE_LENGTH = 200


class _GpuSession:
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, outputs: list[str] | None, inputs: Feed) -> list[Floats]:
        try:
            return self._session.run(outputs, inputs)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise CudaError(summarise_cuda_error(str(error))) from None


_create_session: Callable[..., Any] = onnxruntime.InferenceSession


def open_session(
    model: Path | bytes, device: str, *, low_memory: bool = False, data_directory: Path | None = None
) -> Session:
    """Return a single-threaded session. One for `cuda` runs in the graph server, if that is in use.

    Args:
        model: A graph's path, or its serialized content.
        device: `cpu` or `cuda`.
        low_memory: Whether to trade speed for a lower peak on large maps.
        data_directory: The directory that holds a serialized graph's external data.
    """
    return open_on_device(device, partial(_open_local_session, model, device, low_memory, data_directory))


def _open_local_session(model: Path | bytes, device: str, low_memory: bool, data_directory: Path | None) -> Session:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    options.enable_mem_pattern = False  # a plan for every chain length would grow without end
    options.add_session_config_entry("session.graph_optimizations_loop_level", "0")  # a second round changes nothing
    if low_memory:  # a pool of buffers, and channels padded to the vector width, can each double a large map's memory
        options.enable_cpu_mem_arena = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    # As the graph is written. The default order is slower, and would keep all of ESM-2's attention to the end.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    if data_directory:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(data_directory))
    if device == "cpu" or is_gpu_emulated():
        session: Session = _create_session(model, options, [_CPU], disabled_optimizers=_DISABLED_OPTIMIZERS)
        return session if device == "cpu" else _GpuSession(session)
    if _CUDA not in onnxruntime.get_available_providers():
        raise CudaError("this build of ONNX Runtime has no CUDA")
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    with contextlib.redirect_stdout(io.StringIO()):  # it lists what it lacks on standard output, where the table goes
        onnxruntime.preload_dlls()
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"})
    try:
        cuda_session = _create_session(model, options, [cuda, _CPU], enable_fallback=False)
    except Exception as error:
        raise CudaError(summarise_cuda_error(str(error))) from None
    if _CUDA not in cuda_session.get_providers():
        raise CudaError(_NO_LIBRARIES)
    return _GpuSession(cuda_session)


def summarise_cuda_error(message: str) -> str:
    """Return a one-line cause for ONNX Runtime's error `message`, which is a paragraph of C++."""
    for pattern, cause in _CUDA_CAUSES.items():
        if pattern in message.lower():
            return cause
    # The failure itself comes after the C++ signatures, and before the source location.
    failure = " ".join(message.split()).partition(" ; GPU=")[0]
    return f"CUDA failed: {failure[-_MAX_CAUSE_LENGTH:]}"


def run_smoke_test(device: str) -> None:
    """Raise SetupError unless a small network gives the CPU's output on `device`.

    Opening a session is not enough: cuDNN is loaded at the first convolution, and a kernel when it is first run.
    """
    from onnx import parser

    # One operator each for cuDNN, cuBLAS and ONNX Runtime's own kernels.
    graph = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        probe (float[1, 8, 8, 8] maps, float[8, 8, 3, 3] filters) => (float[1, 8, 6, 6] output) {
            convolved = Conv(maps, filters)
            product = MatMul(convolved, convolved)
            output = Tanh(product)
        }
    """).SerializeToString()
    rng = np.random.default_rng(0)
    inputs: dict[str, NDArray[Any]] = {
        "maps": rng.random((1, 8, 8, 8), np.float32),
        "filters": rng.random((8, 8, 3, 3), np.float32) / 100,
    }
    (expected,) = open_session(graph, "cpu").run(None, inputs)
    (output,) = open_session(graph, device).run(None, inputs)
    if not np.allclose(output, expected, atol=1e-3):
        raise SetupError("the GPU gives a wrong output for a small test network")


def optimize_graph(graph: bytes, *, cpu_only: bool = False) -> bytes:
    """Return the serialized `graph` after the hardware-independent optimizations, which start-up can then skip.

    With `cpu_only`, more operators are fused, and the result may not run on a GPU.
    """
    import tempfile

    with tempfile.TemporaryDirectory() as directory:
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if cpu_only else levels.ORT_ENABLE_BASIC
        options.log_severity_level = _FATAL_ONLY
        options.optimized_model_filepath = f"{directory}/optimized.onnx"
        _create_session(graph, options, [_CPU])
        return Path(options.optimized_model_filepath).read_bytes()
