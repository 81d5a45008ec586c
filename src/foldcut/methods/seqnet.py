"""seqnet, the default method for a sequence: the pair network on ESM-2's output."""

from collections.abc import Sequence

import numpy as np

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.domains import build_domains
from foldcut.core.options import PredictionOptions
from foldcut.inference.cards import load_card

from .disorder_filter import DisorderFilter
from .heuristics.tandem_repeats import copy_maps_to_repeats
from .pairnet.alternatives import Domains
from .pairnet.model import PairModel, Window, WindowPlan
from .pairnet.runner import WindowOutput
from .registry import Prediction
from .seqnet_runner import SeqNetRunner


class SeqNet(PairModel):
    """Reads a chain's sequence alone, even if the chain has coordinates."""

    def __init__(self, runtime: RuntimeConfig) -> None:
        card = load_card("seqnet", runtime.model_dir)
        super().__init__(card)
        self._disorder_filter = DisorderFilter(card) if card.settings["disorder_filter"] else None
        self.min_repeat_length: int = card.settings["min_repeat_length"]
        self.runner = SeqNetRunner(card, runtime)
        self.windows_per_call = self.runner.windows_per_call

    def find_included_parts(self, chain: Chain) -> list[Ints]:
        """Return the positions of `chain` that pass the disorder filter, as one part."""
        if self._disorder_filter is None:
            return [np.arange(len(chain))]
        return [self._disorder_filter.select_positions(chain.sequence)]

    def run_network(self, windows: Sequence[Window], *, keep_esm_states: bool) -> list[WindowOutput]:
        """Return the output for each of `windows`, in which exact repeats share one map.

        It includes ESM-2's last layer if `keep_esm_states`.
        """
        sequences = [
            np.frombuffer(chain.sequence.encode(), np.uint8)[positions].tobytes().decode()
            for chain, positions in windows
        ]
        outputs = self.runner.run(sequences, keep_esm_states=keep_esm_states)
        return [
            output._replace(maps=copy_maps_to_repeats(output.maps, sequence, self.min_repeat_length))
            for output, sequence in zip(outputs, sequences, strict=True)
        ]

    def finalize_domains(self, labels: Ints, expected_ious: Floats, plan: WindowPlan) -> Domains:
        """Return the domains of `labels`, with their `expected_ious` calibrated. No rule needs `plan`."""
        return self.calibration.calibrate(build_domains(labels, expected_ious), None, None)

    def predict(self, chains: Sequence[Chain], options: PredictionOptions) -> list[Prediction]:
        """Return a prediction for each of `chains`, as `options` request. Identical sequences are computed once."""
        distinct = {chain.sequence: chain for chain in chains}
        predictions = dict(zip(distinct, super().predict(list(distinct.values()), options), strict=True))
        return [predictions[chain.sequence] for chain in chains]
