"""Runs seqnet's graphs: ESM-2 and then the pair network on a CPU, or both as one graph on a GPU."""

from collections.abc import Sequence
from functools import cached_property, partial

from foldcut.core.config import RuntimeConfig
from foldcut.inference.batching import get_max_batch_size, plan_batches
from foldcut.inference.cards import ModelCard
from foldcut.inference.esm.encoder import READOUT_SUFFIX, Encoder, Readout
from foldcut.inference.graph_client import Batch, Session, open_on_device, run_batches

from .pairnet.network import build_pair_maps
from .pairnet.runner import PADDED_GRAPH_SUFFIX, WINDOWS_PER_GPU_CALL, PairRunner, WindowOutput


class SeqNetRunner:
    """seqnet's sessions. `windows_per_call` is how many sequences each call of `run` should get."""

    def __init__(self, card: ModelCard, runtime: RuntimeConfig) -> None:
        self._card, self._runtime = card, runtime
        self._pair_runner = None if runtime.padded else PairRunner(card, runtime, windows_per_cpu_call=1)
        self.windows_per_call = WINDOWS_PER_GPU_CALL if runtime.padded else 1

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(Readout.from_card(self._card), self._runtime)

    @cached_property
    def _fused_session(self) -> Session:
        from foldcut.inference.esm.fused_session import open_fused_session

        readout_file, pair_network = self._card.read(READOUT_SUFFIX), self._card.read(PADDED_GRAPH_SUFFIX)
        esm_dir, device = self._runtime.esm_dir, self._runtime.device
        return open_on_device(device, partial(open_fused_session, readout_file, pair_network, esm_dir, device))

    def run(self, sequences: Sequence[str], *, keep_esm_states: bool) -> list[WindowOutput]:
        """Return the output for each of `sequences`, with ESM-2's last layer if `keep_esm_states`."""
        if self._pair_runner is None:
            return self._run_fused(sequences, keep_esm_states)
        encodings = dict(self._encoder.encode(sequences))
        inputs = [encodings[index] for index in range(len(sequences))]
        return [
            WindowOutput(maps, encoding["embedding"] if keep_esm_states else None)
            for maps, encoding in zip(self._pair_runner.run(inputs), inputs, strict=True)
        ]

    def _run_fused(self, sequences: Sequence[str], keep_esm_states: bool) -> list[WindowOutput]:
        from foldcut.inference.esm.fused_session import build_fused_inputs

        device = self._runtime.device
        plan = plan_batches([len(sequence) + 2 for sequence in sequences], self._runtime)
        batches = (
            Batch(build_fused_inputs([sequences[index] for index in indices], size), get_max_batch_size(size, device))
            for indices, size in plan
        )
        names = ["same", "residues", "states"] if keep_esm_states else ["same", "residues"]
        outputs = {}
        for (indices, _), values in zip(plan, run_batches(self._fused_session, names, batches), strict=True):
            for index, same, residues, *states in zip(indices, *values, strict=True):
                length = len(sequences[index])
                maps = build_pair_maps(same, residues, length)
                outputs[index] = WindowOutput(maps, states[0][:length] if states else None)
        return [outputs[index] for index in range(len(sequences))]
