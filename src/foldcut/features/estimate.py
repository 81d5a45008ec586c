"""A profile and a distance map from ESM-2, through two small networks."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.features import Features
from foldcut.core.windows import plan_windows, stitch_windows
from foldcut.inference.cards import ModelCard
from foldcut.inference.esm.encoder import MAX_WINDOW_LENGTH, Encoder
from foldcut.inference.sessions import open_session

from .columns import UNKNOWN, build_features_from_log_odds, encode_sequence

FAR_DISTANCE = 24.0  # angstroms: the largest distance that is estimated
ESTIMATED = "estimated"


def build_profile_head_input(sequence: str, embedding: Floats) -> Floats:
    """Return ESM-2's `embedding` (L x width) followed by the one-hot encoding of `sequence` (L x 21)."""
    return np.column_stack([embedding, np.eye(UNKNOWN + 1, dtype=np.float32)[encode_sequence(sequence)]])


class FeatureHeads:
    """The two small networks on ESM-2's output."""

    def __init__(self, card: ModelCard, device: str) -> None:
        self._profile = open_session(card.read(".profile.onnx"), device)
        self._distances = open_session(card.read(".distances.onnx"), device)

    def run(self, sequence: str, encoding: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """Return log-odds (L x 20) and distances (L x L, angstroms) from the `encoding` of a one-window `sequence`."""
        log_odds = self._profile.run(None, {"residues": build_profile_head_input(sequence, encoding["embedding"])})[0]
        distances = self._distances.run(None, {"pairs": encoding["pairs"][None]})[0][0].clip(0, FAR_DISTANCE)
        np.fill_diagonal(distances, 0)
        return log_odds, distances


def build_estimated_features(sequence: str, log_odds: Floats, distances: Floats) -> Features:
    """Return DistDom's complete inputs for `sequence`, from the heads' `log_odds` and `distances`."""
    profile = build_features_from_log_odds(sequence, log_odds, ESTIMATED)
    return profile.fill_missing(Features(None, distances, {"distances": ESTIMATED}))


def estimate_features(sequences: Sequence[str], encoder: Encoder, heads: FeatureHeads) -> list[tuple[Features, Floats]]:
    """Return, for each of `sequences`, the features that `heads` estimate and `encoder`'s last layer (L x width).

    A long sequence is processed in windows. Residue pairs that share no window get FAR_DISTANCE.
    """
    spans = [plan_windows(len(sequence), MAX_WINDOW_LENGTH) for sequence in sequences]
    paired = list(zip(sequences, spans, strict=True))
    windows = [sequence[start:end] for sequence, sequence_spans in paired for start, end in sequence_spans]
    outputs = {
        index: (*heads.run(windows[index], encoding), encoding["embedding"])
        for index, encoding in encoder.encode(windows)
    }
    ordered_outputs, estimates = (outputs.pop(index) for index in range(len(windows))), []
    for sequence, sequence_spans in paired:
        log_odds, window_maps, states = zip(*islice(ordered_outputs, len(sequence_spans)), strict=True)
        distances = np.full((len(sequence), len(sequence)), FAR_DISTANCE, np.float32)
        for (start, end), window_map in zip(sequence_spans, window_maps, strict=True):
            np.minimum(distances[start:end, start:end], window_map, out=distances[start:end, start:end])
        features = build_estimated_features(sequence, stitch_windows(sequence_spans, log_odds), distances)
        estimates.append((features, stitch_windows(sequence_spans, states)))
    return estimates
