"""Runs an exported pair network on a CPU or a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

from foldcut.core.arrays import Floats
from foldcut.core.config import RuntimeConfig
from foldcut.inference.batching import get_max_batch_size, plan_batches
from foldcut.inference.cards import ModelCard
from foldcut.inference.graph_client import Batch, run_batches
from foldcut.inference.sessions import open_session

from .decoding import PairMaps
from .network import RESIDUES_PER_COARSE_TOKEN, Inputs, build_pair_maps, get_chain_length, pad_and_stack

PADDED_GRAPH_SUFFIX = ".padded.onnx"
WINDOWS_PER_GPU_CALL = 256


class WindowOutput(NamedTuple):
    """The network's output for one window."""

    maps: PairMaps
    esm_states: Floats | None = None


class PairRunner:
    """A pair network's session. `windows_per_call` is how many windows each call of `run` should get."""

    def __init__(self, card: ModelCard, runtime: RuntimeConfig, windows_per_cpu_call: int) -> None:
        self._runtime = runtime
        self._session = open_session(card.read(PADDED_GRAPH_SUFFIX if runtime.padded else ".onnx"), runtime.device)
        self.windows_per_call = WINDOWS_PER_GPU_CALL if runtime.padded else windows_per_cpu_call

    def run(self, inputs: Sequence[Inputs]) -> list[PairMaps]:
        """Return the probabilities for each window's `inputs`, in order."""
        logits: dict[int, tuple[Floats, Floats]] = {}
        lengths = list(map(get_chain_length, inputs))
        plan, device = plan_batches(lengths, self._runtime, RESIDUES_PER_COARSE_TOKEN), self._runtime.device
        batches = (
            Batch(pad_and_stack([inputs[index] for index in indices], length), get_max_batch_size(length, device))
            for indices, length in plan
        )
        for (indices, _), (same, residues) in zip(plan, run_batches(self._session, None, batches), strict=True):
            logits |= zip(indices, zip(same, residues, strict=True), strict=True)
        return [build_pair_maps(*logits[index], length) for index, length in enumerate(lengths)]
