"""Opens the fused graph. On a GPU it uses the fastest precision that reproduces the CPU's outputs."""

import functools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from foldcut.core.arrays import Floats, sigmoid
from foldcut.inference.batching import PADDING_MULTIPLE
from foldcut.inference.device import CudaError, probe_gpu
from foldcut.inference.graph_client import Feed, Session
from foldcut.inference.sessions import open_session

from .encoder import Readout, tokenize_batch
from .weights import convert_checkpoint

MAX_STATE_ERROR = 0.02
"""The limit on the norm of the difference from the CPU's ESM-2 states, relative to their norm."""
MAX_PROBABILITY_ERROR = 0.01
"""The limit on the mean absolute difference from the CPU's probabilities."""

# Protein G's B1 domain and the villin headpiece. Their lengths differ, so the padding masks are tested too.
_TEST_SEQUENCES = ("MTYKLILNGKTLKGETTTEAVDAATAEKVFKQYANDNGVDGEWTYDDATKTFTVTE", "MLSDEDFKAVFGMTRSAFANLPLWKQQNLKKEKGLF")

log = logging.getLogger(__name__)


def build_fused_inputs(sequences: Sequence[str], size: int) -> Feed:
    """Return the fused graph's inputs for `sequences`, padded to `size` tokens."""
    token_counts = np.array([len(sequence) + 2 for sequence in sequences], np.int32)
    return tokenize_batch(sequences, size) | {"token_counts": token_counts}


def open_fused_session(readout_file: bytes, pair_network: bytes, esm_dir: Path | None, device: str) -> Session:
    """Return a session for the graph that fusion.py describes.

    Args:
        readout_file: The content of the model's readout file.
        pair_network: The serialized pair network that masks padding.
        esm_dir: The directory with ESM-2's weights, or None to download them if they are not converted yet.
        device: `cpu` or `cuda`.

    Raises:
        CudaError: The GPU fails, or disagrees with the CPU even in float32.
    """
    from .fusion import build_fused_graph

    readout = Readout.from_bytes(readout_file)
    esm_path = convert_checkpoint(readout.checkpoint, readout.head_mask, esm_dir, int8=False)

    def open_graph(device: str, float16: bool) -> Session:
        graph = build_fused_graph(esm_path, readout, pair_network, float16=float16)
        return open_session(graph.SerializeToString(), device, data_directory=esm_path.parent)

    if device == "cpu":
        return open_graph(device, False)
    return VerifiedSession(open_graph, try_float16=probe_gpu().has_tensor_cores)


class VerifiedSession:
    """The fused graph on the GPU: in float16 if `try_float16` and that agrees with the CPU, and else in float32.

    `open_graph(device, float16)` opens the graph. The constructor raises CudaError if float32 disagrees too.
    """

    def __init__(self, open_graph: Callable[[str, bool], Session], *, try_float16: bool) -> None:
        self._get_float32_session = functools.cache(lambda: open_graph("cuda", False))
        self._float16_session: Session | None = None
        inputs = build_fused_inputs(_TEST_SEQUENCES, PADDING_MULTIPLE)
        with ThreadPoolExecutor(1) as thread:  # the CPU computes its outputs while the GPU loads
            reference = thread.submit(lambda: open_graph("cpu", False).run(None, inputs))
            if try_float16:
                try:
                    session = open_graph("cuda", True)
                    _check_agreement(session.run(None, inputs), reference.result())
                    self._float16_session = session
                except CudaError as error:
                    log.warning("ESM-2 runs in float32, since float16 failed: %s", error)
            if self._float16_session is None:
                _check_agreement(self._get_float32_session().run(None, inputs), reference.result())
        self.esm_precision = "float16" if self._float16_session else "float32"

    def run(self, outputs: list[str] | None, inputs: Feed) -> list[Floats]:
        """Return the `outputs` for `inputs`. A batch that overflows float16 is run again in float32."""
        if self._float16_session:
            values = self._float16_session.run(outputs, inputs)
            if np.isfinite(min(values, key=np.size)).all():  # attention spreads a NaN to every output of its chain
                return values
        return self._get_float32_session().run(outputs, inputs)


def _check_agreement(outputs: Sequence[Floats], expected: Sequence[Floats]) -> None:
    *logits, states = outputs
    *expected_logits, expected_states = expected
    state_error = np.linalg.norm(states - expected_states) / np.linalg.norm(expected_states)
    if not state_error <= MAX_STATE_ERROR:
        raise CudaError(f"ESM-2's states differ from the CPU's by {state_error:.2g}, over {MAX_STATE_ERROR}")
    for values, expected_values in zip(logits, expected_logits, strict=True):
        error = np.abs(sigmoid(values) - sigmoid(expected_values)).mean()
        if not error <= MAX_PROBABILITY_ERROR:
            raise CudaError(
                f"seqnet's probabilities differ from the CPU's by {error:.2g}, over {MAX_PROBABILITY_ERROR}"
            )
