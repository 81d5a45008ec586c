"""A trained pair network with its decoder: from chains to segmentations."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, islice
from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import Floats, Ints, find_true_runs
from foldcut.core.chain import Chain
from foldcut.core.chopping import Segment
from foldcut.core.details import Details, sample_map_positions
from foldcut.core.domains import Segmentation, compute_mean_confidence
from foldcut.core.options import PredictionOptions
from foldcut.core.windows import WindowDomains, WindowSettings, join_windows, plan_windows, stitch_windows
from foldcut.inference.cards import ModelCard
from foldcut.inference.parallel import map_in_parallel
from foldcut.methods.heuristics.short_segments import reassign_short_segments
from foldcut.methods.registry import Prediction

from .alternatives import Domains, find_alternatives, segment_into_count
from .confidence import Calibration
from .decoding import RESIDUES_PER_TOKEN, DecoderSettings, PairMaps, decode_labels
from .runner import WindowOutput

Window = tuple[Chain, Ints]
"""A chain, and the positions in it that go through the network together."""


class WindowPlan(NamedTuple):
    """How a chain goes through the network."""

    chain: Chain
    included_positions: Ints
    """The positions that the network sees, part after part."""
    spans: list[Segment]
    """The windows, as ranges of indexes into `included_positions`."""


class PairModel(ABC):
    """What structnet and seqnet share. All settings come from the model `card`."""

    windows_per_call: int
    """How many windows go through the network before any is decoded. Their inputs are all in memory together."""

    def __init__(self, card: ModelCard) -> None:
        self.label = card.label
        self.decoder = DecoderSettings(**card.settings["decoder"])
        self.windows = WindowSettings(**card.settings["windows"])
        self.calibration = Calibration(card)
        self.boundary_threshold: float = card.settings["boundary_threshold"]
        self.min_segment_length: int = card.settings["min_segment_length"]

    @abstractmethod
    def find_included_parts(self, chain: Chain) -> list[Ints]:
        """Return the positions of `chain` that are not obvious disorder, in parts that share no domain."""

    @abstractmethod
    def run_network(self, windows: Sequence[Window], *, keep_esm_states: bool) -> list[WindowOutput]:
        """Return the network's output for each of `windows`, with ESM-2's last layer if `keep_esm_states`."""

    @abstractmethod
    def finalize_domains(self, labels: Ints, expected_ious: Floats, plan: WindowPlan) -> Domains:
        """Return calibrated domains from the decoded `labels` of `plan.chain` and each label's `expected_ious`."""

    def estimate_domain_probability(self, plan: WindowPlan, maps: list[PairMaps]) -> float:
        """Return the probability that `plan.chain` has a domain, when decoding its windows' `maps` found none."""
        return sum(float(window_maps.inside.mean()) for window_maps in maps) / max(len(maps), 1)

    def predict(self, chains: Sequence[Chain], options: PredictionOptions) -> list[Prediction]:
        """Return a prediction for each of `chains`, with what `options` request."""
        plans = [self.plan_chain(chain, options.domains) for chain in chains]
        outputs = self.iter_outputs(plans, keep_esm_states=options.needs_superfamilies)
        return [self._build_prediction(plan, list(islice(outputs, len(plan.spans))), options) for plan in plans]

    def plan_chain(self, chain: Chain, domain_count: int | None = None) -> WindowPlan:
        """Return the windows of `chain`. A requested `domain_count` under its number of parts joins the parts."""
        parts = self.find_included_parts(chain)
        if domain_count and domain_count < len(parts):
            parts = [np.sort(np.concatenate(parts))]
        positions, spans = np.zeros(0, np.int64), []
        for part in parts:
            if len(part) >= self.decoder.min_domain:
                offset = len(positions)
                spans += [(offset + start, offset + end) for start, end in plan_windows(len(part), *self.windows)]
                positions = np.concatenate([positions, part])
        return WindowPlan(chain, positions, spans)

    def iter_outputs(self, plans: Sequence[WindowPlan], *, keep_esm_states: bool = False) -> Iterator[WindowOutput]:
        """Yield the output of each window of `plans`, with ESM-2's last layer if `keep_esm_states`.

        It is lazy, since the inputs are far larger than the maps.
        """
        windows = [(plan.chain, plan.included_positions[start:end]) for plan in plans for start, end in plan.spans]
        groups = list(batched(windows, self.windows_per_call, strict=False))
        for outputs in map_in_parallel(partial(self.run_network, keep_esm_states=keep_esm_states), groups):
            yield from outputs

    def decode_domains(self, plan: WindowPlan, maps: list[PairMaps], bias: float = 0.0) -> Domains:
        """Return the domains of `plan.chain` from its windows' `maps`. A positive `bias` gives more."""
        if not maps:
            return ()
        windows = [
            WindowDomains(span, *decode_labels(window_maps, self.decoder, bias))
            for span, window_maps in zip(plan.spans, maps, strict=True)
        ]
        labels = np.zeros(len(plan.chain), np.int64)
        labels[plan.included_positions], expected_ious = join_windows(windows, self.decoder.min_domain)
        reassign_short_segments(labels, self.min_segment_length)
        return self.finalize_domains(labels, expected_ious, plan)

    def _build_prediction(
        self, plan: WindowPlan, outputs: list[WindowOutput], options: PredictionOptions
    ) -> Prediction:
        maps = [output.maps for output in outputs]
        decode = partial(self.decode_domains, plan, maps)
        domains = decode(0.0)
        if options.domains:
            domains = segment_into_count(options.domains, domains, decode)
        alternatives = find_alternatives(domains, decode) if options.needs_alternatives and domains else []
        segmentation = Segmentation(
            domains,
            compute_mean_confidence(domains) if domains else 1 - self.estimate_domain_probability(plan, maps),
            self.label,
            details=self._build_details(plan, maps) if options.details else None,
            alternatives=self.calibration.rank_alternatives(domains, alternatives),
        )
        esm_states = [output.esm_states for output in outputs if output.esm_states is not None]
        return Prediction(segmentation, _scatter_to_chain(plan, esm_states) if esm_states else None)

    def _build_details(self, plan: WindowPlan, maps: list[PairMaps]) -> Details:
        length = len(plan.chain)
        cells = sample_map_positions(length)
        same = np.zeros((len(cells), len(cells)), np.float32)
        for (start, end), window_maps in zip(plan.spans, maps, strict=True):
            positions = plan.included_positions[start:end]
            _, residues, sampled = np.intersect1d(positions, cells, assume_unique=True, return_indices=True)
            tokens = (residues + window_maps.token_offset) // RESIDUES_PER_TOKEN
            both_inside = np.outer(window_maps.inside[residues], window_maps.inside[residues])
            same[np.ix_(sampled, sampled)] = window_maps.same[np.ix_(residues, tokens)] * both_inside
        curves = [window_maps.boundary for window_maps in maps]
        boundary = _scatter_to_chain(plan, curves) if maps else np.zeros(length, np.float32)
        is_masked = np.bincount(plan.included_positions, minlength=length) == 0
        return Details(boundary, self.boundary_threshold, (same + same.T) / 2, unseen=tuple(find_true_runs(is_masked)))


def _scatter_to_chain(plan: WindowPlan, window_values: list[Floats]) -> Floats:
    """Return the windows' values for each residue of the chain, with zeros for the masked residues."""
    values = np.zeros((len(plan.chain), *window_values[0].shape[1:]), np.float32)
    values[plan.included_positions] = stitch_windows(plan.spans, window_values)
    return values
