"""Runs ESM-2, and reads out the residue and pair features that foldcut's models take."""

import functools
import io
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldcut.core.arrays import Bools, Floats, Ints
from foldcut.core.config import RuntimeConfig
from foldcut.inference.batching import plan_batches
from foldcut.inference.cards import ModelCard
from foldcut.inference.parallel import map_in_parallel
from foldcut.inference.sessions import Session, open_session

from .weights import Checkpoint, convert_checkpoint

MAX_WINDOW_LENGTH = 1022
READOUT_SUFFIX = ".readout.npz"
PAD_TOKEN = 1
"""The token that fills a batch's rows past each sequence's end."""

_START, _END, _FIRST_RESIDUE = 0, 2, 4
_VOCABULARY = b"LAGVSERTIDPKQNFYMHWCXBUZO"
VOCABULARY_SIZE = _FIRST_RESIDUE + len(_VOCABULARY)
_TOKENS = np.full(256, _FIRST_RESIDUE + _VOCABULARY.index(b"X"), np.int64)
_TOKENS[list(_VOCABULARY)] = _FIRST_RESIDUE + np.arange(len(_VOCABULARY))


@dataclass(frozen=True)
class Readout:
    """The fitted projection of ESM-2's outputs onto a model's inputs."""

    checkpoint: Checkpoint
    mixes: Floats
    """layers x K x heads: weights that sum the attention heads into K maps. A head with all zeros is unused."""
    mean: Floats
    scale: Floats
    """The mean and the standard deviation of each embedding channel."""

    @property
    def head_mask(self) -> Bools:
        """Whether each attention head (layers x heads) is used."""
        return np.asarray(self.mixes.any(1))

    @property
    def selected_mixes(self) -> Floats:
        """The mixes of the used heads (K x used heads), as the graph takes them."""
        return np.ascontiguousarray(self.mixes.transpose(1, 0, 2)[:, self.head_mask])

    def to_bytes(self) -> bytes:
        """Return the readout as the content of an .npz file."""
        stream = io.BytesIO()
        names = [self.checkpoint.repository, self.checkpoint.sha256]
        np.savez(stream, checkpoint=names, mixes=self.mixes, mean=self.mean, scale=self.scale)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Readout:
        """Return the readout in `content`, which `to_bytes` wrote."""
        with np.load(io.BytesIO(content)) as arrays:
            return cls(Checkpoint(*arrays["checkpoint"].tolist()), arrays["mixes"], arrays["mean"], arrays["scale"])

    @classmethod
    def from_card(cls, card: ModelCard) -> Readout:
        """Return the readout that the model of `card` was trained on."""
        return cls.from_bytes(card.read(READOUT_SUFFIX))


def tokenize_sequence(sequence: str) -> Ints:
    """Return ESM-2's token for each residue of `sequence`."""
    return _TOKENS[np.frombuffer(sequence.encode(), np.uint8)]


def tokenize_batch(sequences: Sequence[str], size: int) -> dict[str, NDArray[Any]]:
    """Return the inputs `tokens` and `is_residue` for `sequences`, padded to `size` tokens."""
    tokens = np.full((len(sequences), size), PAD_TOKEN, np.int64)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[: len(sequence) + 2] = [_START, *tokenize_sequence(sequence), _END]
    return {"tokens": tokens, "is_residue": (tokens >= _FIRST_RESIDUE).astype(np.float32)}


def build_graph_inputs(sequences: Sequence[str], size: int, mixes: Floats) -> dict[str, NDArray[Any]]:
    """Return the graph's inputs for `sequences`, padded to `size` tokens, with `mixes` (K x used heads)."""
    return tokenize_batch(sequences, size) | {"mixes": mixes}


_session_lock = threading.Lock()  # parallel windows must not each open a copy


@functools.cache
def _get_session(graph: Path, device: str) -> Session:
    return open_session(graph, device)


class Encoder:
    """ESM-2 with one readout. Encoders with the same checkpoint and heads share one session."""

    def __init__(self, readout: Readout, runtime: RuntimeConfig) -> None:
        self.readout, self._runtime = readout, runtime
        graph = convert_checkpoint(readout.checkpoint, readout.head_mask, runtime.esm_dir, int8=not runtime.padded)
        with _session_lock:
            self.session = _get_session(graph, runtime.device)

    def encode(self, sequences: Sequence[str]) -> Iterator[tuple[int, dict[str, Floats]]]:
        """Yield each index in `sequences` with its `embedding` (L x width) and `pairs` (K x L x L), in any order."""
        batches = plan_batches([len(sequence) + 2 for sequence in sequences], self._runtime)
        for encoded in map_in_parallel(lambda batch: list(self._encode_batch(sequences, *batch)), batches):
            yield from encoded

    def _encode_batch(
        self, sequences: Sequence[str], indices: Sequence[int], size: int
    ) -> Iterator[tuple[int, dict[str, Floats]]]:
        inputs = build_graph_inputs([sequences[index] for index in indices], size, self.readout.selected_mixes)
        for index, embedding, pairs in zip(indices, *self.session.run(["embedding", "pairs"], inputs), strict=True):
            residues = slice(1, len(sequences[index]) + 1)
            standardised = (embedding[residues] - self.readout.mean) / self.readout.scale
            yield index, {"embedding": standardised, "pairs": np.arcsinh(pairs[:, residues, residues])}
