"""Removes obvious disorder from a sequence before ESM-2 sees it, which saves ESM-2's time on eukaryotic proteins.

A small convolutional network finds long regions that are in no domain with high confidence. Their middles are removed,
so ESM-2 sees the same protein with shorter tails and linkers.
"""

from dataclasses import dataclass

import numpy as np

from foldcut.core.arrays import Floats, Ints, find_true_runs
from foldcut.core.composition import CORE_RESIDUES, compute_residue_fraction
from foldcut.inference.cards import ModelCard
from foldcut.inference.esm.encoder import tokenize_sequence
from foldcut.inference.sessions import open_session

DISORDER_FILTER_SUFFIX = ".screen.onnx"


@dataclass(frozen=True)
class DisorderFilterSettings:
    """The filter's constants, as the model card stores them. Lengths are in residues."""

    threshold: float
    """A region is disordered where the probability of being in a domain is under this."""
    flank_length: int = 12
    """How much stays at each side of a region, since a domain's end is predicted from what lies beyond it."""
    min_removed_length: int = 12
    max_core_fraction: float = 0.22
    """A region with this fraction of core-forming residues stays: the network takes some polar folds for disorder."""


def select_positions(sequence: str, inside: Floats, settings: DisorderFilterSettings) -> Ints:
    """Return the positions of `sequence` that `settings` keep, from each one's probability `inside` a domain."""
    keep_mask = np.ones(len(inside), bool)
    for start, end in find_true_runs(inside < settings.threshold):
        first = start + settings.flank_length if start > 0 else start
        last = end - settings.flank_length if end < len(inside) else end
        if last - first >= settings.min_removed_length:
            core_fraction = compute_residue_fraction(CORE_RESIDUES, sequence[start:end])
            keep_mask[first:last] = core_fraction >= settings.max_core_fraction
    return keep_mask.nonzero()[0]


class DisorderFilter:
    """The filter in a model `card`. It always runs on the CPU, so that every device sees the same residues."""

    def __init__(self, card: ModelCard) -> None:
        self.graph = card.read(DISORDER_FILTER_SUFFIX)
        self.settings = DisorderFilterSettings(**card.settings["disorder_filter"])
        self._session = open_session(self.graph, "cpu")

    def select_positions(self, sequence: str) -> Ints:
        """Return the positions of `sequence` that are not obvious disorder."""
        inside = self._session.run(None, {"tokens": tokenize_sequence(sequence)[None]})[0][0]
        return select_positions(sequence, inside, self.settings)
