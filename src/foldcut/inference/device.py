"""Selects the device that the networks run on, and counts the usable cores.

A GPU is probed in a child process, because a CUDA context lasts as long as its process, and a GPU in exclusive mode
allows only one. A driver that crashes or hangs then also affects only the child.
"""

import contextlib
import ctypes
import functools
import json
import logging
import os
import subprocess
import sys
from dataclasses import asdict, dataclass, replace

from foldcut.core.limits import MIB
from foldcut.errors import SetupError

EMULATION_VARIABLE = "FOLDCUT_EMULATE_GPU"

_DRIVER_LIBRARY = "libcuda.so.1"
_PROBE_TIMEOUT_SECONDS = 120
_PROBE_RESULT_VARIABLE = "_FOLDCUT_PROBED_GPU"  # passes the parent's probe result to its workers
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of the driver's CUdevice_attribute
_MIN_TENSOR_CORE_CAPABILITY = 7

log = logging.getLogger(__name__)


class CudaError(SetupError):
    """A graph failed on the GPU, or the GPU's process was lost. The CPU may still be able to run it."""


@dataclass(frozen=True)
class GpuProbeResult:
    """The result of probing the first GPU."""

    description: str = ""
    """The card, its memory and its driver, as far as the probe got."""
    problem: str = ""
    """Why the GPU is unusable, in one line. Empty if it is usable."""
    has_tensor_cores: bool = False


def count_usable_cores() -> int:
    """Return the number of cores within the container's CPU limit and the process's affinity."""
    from loky import cpu_count

    return int(cpu_count())


@functools.cache
def resolve_device(name: str) -> str:
    """Return `cpu` or `cuda` for the device called `name`, or raise SetupError if `cuda` is unusable.

    The GPU is probed even for `cuda`, since ONNX Runtime would fall back to the CPU silently.
    """
    if name == "cpu":
        return name
    gpu = probe_gpu()
    if not gpu.problem:
        log.info("device %s chose cuda: %s", name, gpu.description)
        return "cuda"
    if name == "cuda":
        raise SetupError(f"--device cuda cannot be used: {gpu.problem}")
    log.info("device auto chose cpu: %s", gpu.problem)
    return "cpu"


def is_gpu_emulated() -> bool:
    """Return whether EMULATION_VARIABLE asks for the GPU's graphs to run on the CPU provider, for testing."""
    return os.environ.get(EMULATION_VARIABLE) == "1"


@functools.cache
def has_gpu_driver() -> bool:
    """Return whether the NVIDIA driver's library can be loaded, which touches no GPU."""
    try:
        return is_gpu_emulated() or bool(ctypes.CDLL(_DRIVER_LIBRARY))
    except OSError:
        return False


@functools.cache
def probe_gpu() -> GpuProbeResult:
    """Run a small network on the first GPU in a child process, and return the result, which is cached."""
    if _PROBE_RESULT_VARIABLE in os.environ:  # a second probe would fail on a GPU in exclusive mode that is now in use
        return GpuProbeResult(**json.loads(os.environ[_PROBE_RESULT_VARIABLE]))
    if is_gpu_emulated():
        return GpuProbeResult("emulated on the CPU", has_tensor_cores=True)
    if not has_gpu_driver():
        return GpuProbeResult(problem=f"no NVIDIA driver was found: {_DRIVER_LIBRARY} is not on the library path")
    command = [sys.executable, "-P", "-c", f"from {__name__} import report_gpu; report_gpu()"]
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=build_child_environment(),
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return GpuProbeResult(problem=f"the GPU probe timed out after {_PROBE_TIMEOUT_SECONDS} s")
    if child.returncode:
        return GpuProbeResult(problem=f"CUDA crashed on a small test network (status {child.returncode})")
    return GpuProbeResult(**json.loads(child.stdout.splitlines()[-1]))


def build_child_environment() -> dict[str, str]:
    """Return the environment for a child Python process, with this one's import path and probe result."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    if probe_gpu.cache_info().currsize:
        environment[_PROBE_RESULT_VARIABLE] = json.dumps(asdict(probe_gpu()))
    return environment


def report_gpu() -> None:
    """Probe the GPU, print the GpuProbeResult as JSON, and exit. This is the child's side of `probe_gpu`."""
    from .sessions import run_smoke_test

    result = GpuProbeResult()
    try:
        result = _describe_first_gpu(ctypes.CDLL(_DRIVER_LIBRARY))
        with contextlib.redirect_stdout(sys.stderr):
            run_smoke_test("cuda")
    except SetupError as error:
        result = replace(result, problem=str(error))
    print(json.dumps(asdict(result)), flush=True)
    os._exit(0)  # the CUDA libraries may crash or hang as they unload


def _describe_first_gpu(driver: ctypes.CDLL) -> GpuProbeResult:
    from .sessions import BUILT_FOR_CUDA

    device, version = ctypes.c_int(), ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        raise SetupError(f"the NVIDIA driver finds no GPU (CUDA error {status})")
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = divmod(version.value // 10, 100)  # 12040 is 12.4
    if major < BUILT_FOR_CUDA:
        raise SetupError(
            f"the NVIDIA driver is for CUDA {major}.{minor}, and ONNX Runtime needs one for CUDA {BUILT_FOR_CUDA}"
        )

    def get_attribute(attribute: int) -> int:
        value = ctypes.c_int()
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
        return value.value

    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    description = (
        f"{name.value.decode()}, {memory.value // MIB:,} MiB, "
        f"compute capability {get_attribute(_CAPABILITY_MAJOR)}.{get_attribute(_CAPABILITY_MINOR)}, "
        f"driver for CUDA {major}.{minor}"
    )
    return GpuProbeResult(description, has_tensor_cores=get_attribute(_CAPABILITY_MAJOR) >= _MIN_TENSOR_CORE_CAPABILITY)
