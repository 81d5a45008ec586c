"""Completes a chain's features: missing parts come from a database search if configured, and else from ESM-2."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.chain import Chain
from foldcut.core.config import RuntimeConfig
from foldcut.core.features import Features
from foldcut.errors import SearchError
from foldcut.inference.cards import load_card
from foldcut.inference.esm.encoder import Encoder, Readout

from .estimate import FeatureHeads, estimate_features


class FeatureBuilder:
    """The local FeatureSupplier."""

    def __init__(self, runtime: RuntimeConfig) -> None:
        self._runtime, self._card = runtime, load_card("features", runtime.model_dir)
        self.label = self._card.label
        self._searcher = None
        if runtime.databases:
            from .search import ProfileSearcher

            self._searcher = ProfileSearcher(runtime.databases)

    @cached_property
    def _estimator(self) -> tuple[Encoder, FeatureHeads]:
        """The encoder and heads, loaded lazily so that fully supplied features need no ESM-2."""
        return Encoder(Readout.from_card(self._card), self._runtime), FeatureHeads(self._card, self._runtime.device)

    def complete_features(self, chains: Sequence[Chain]) -> list[Features | SearchError]:
        """Return the complete features of each of `chains`, or the error of its search."""
        return [features for features, _ in self.build_features_and_states(chains)]

    def build_features_and_states(self, chains: Sequence[Chain]) -> list[tuple[Features | SearchError, Floats | None]]:
        """Return `complete_features(chains)`, each paired with ESM-2's last layer (L x width) if ESM-2 ran for it."""
        results: list[tuple[Features | SearchError, Floats | None]] = [
            (self._search_databases(chain), None) for chain in chains
        ]
        partial = {
            index: features
            for index, (features, _) in enumerate(results)
            if isinstance(features, Features) and features.missing
        }
        if sequences := list(dict.fromkeys(chains[index].sequence for index in partial)):
            estimates = dict(zip(sequences, estimate_features(sequences, *self._estimator), strict=True))
            for index, features in partial.items():
                estimated_features, esm_states = estimates[chains[index].sequence]
                results[index] = features.fill_missing(estimated_features), esm_states
        return results

    @cached_property
    def has_seqnet_states(self) -> bool:
        """Whether its ESM-2 states equal seqnet's, which the classifier expects. A user's models may differ."""
        readout = Readout.from_card(self._card)
        seqnet_readout = Readout.from_card(load_card("seqnet", self._runtime.model_dir))
        return readout.checkpoint == seqnet_readout.checkpoint and np.array_equal(readout.mean, seqnet_readout.mean)

    def _search_databases(self, chain: Chain) -> Features | SearchError:
        if self._searcher is None:
            return chain.features
        try:
            return self._searcher.complete_features(chain.features, chain.sequence)
        except SearchError as error:
            return error
