"""The layout of the pair network's inputs and outputs, shared by training and inference."""

from collections.abc import Mapping, Sequence

import numpy as np

from foldcut.core.arrays import Floats, sigmoid

from .decoding import RESIDUES_PER_TOKEN, PairMaps

Inputs = Mapping[str, Floats]
"""One chain's arrays by input name. Residues run along the first axis, or along the last two of `pairs`."""

RESIDUES_PER_COARSE_TOKEN = 2 * RESIDUES_PER_TOKEN


def get_chain_length(inputs: Inputs) -> int:
    """Return the number of residues in one chain's `inputs`."""
    return next(len(values) for name, values in inputs.items() if name != "pairs")


def pad_and_stack(chains: Sequence[Inputs], length: int) -> dict[str, Floats]:
    """Return the inputs of `chains` as one batch, zero-padded to `length` residues, with the mask `present`.

    A chain's own `present` input, which may mark absent residues at its start, takes precedence.
    """
    batch = {"present": np.zeros((len(chains), length), np.float32)}
    for name, values in chains[0].items():
        shape = (len(values), length, length) if name == "pairs" else (length, *values.shape[1:])
        batch[name] = np.zeros((len(chains), *shape), values.dtype)
    for index, inputs in enumerate(chains):
        end = get_chain_length(inputs)
        batch["present"][index, :end] = 1
        for name, values in inputs.items():
            batch[name][index][tuple(map(slice, values.shape))] = values
    return dict(batch)


def build_pair_maps(same: Floats, residues: Floats, length: int) -> PairMaps:
    """Return one chain's probabilities from the logits `same` (L x L/4) and `residues` (2 x L), cut to `length`."""
    inside, boundary = sigmoid(residues[:, :length])
    return PairMaps(sigmoid(same[:length, : -(-length // RESIDUES_PER_TOKEN)]), inside, boundary)
