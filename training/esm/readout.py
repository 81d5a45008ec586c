"""Fits the few mixes of ESM-2's attention heads that best predict distances and shared domains."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from rich.progress import track
from torch import nn

from foldcut.core.arrays import Floats
from foldcut.inference.cards import compute_sha256, load_card
from foldcut.inference.esm.encoder import Readout, build_graph_inputs
from foldcut.inference.esm.graph import get_attention_name
from foldcut.inference.esm.weights import Checkpoint, convert_checkpoint, fetch_checkpoint
from foldcut.inference.sessions import open_session

from ..dataset import Example, compute_sampling_weights

_MIX_COUNT = 6
_RADII = (8, 12, 16, 22)  # angstroms
_MAX_CHAIN_LENGTH = 420
_PAIRS_PER_CHAIN = 4000
_PRUNING_INTERVAL = (0.1, 0.7)  # the interval of the fit in which heads are pruned


def fit_readout(
    repository: str, directory: Path | None, structures: Sequence[Example], chain_count: int, head_count: int, seed: int
) -> Readout:
    """Return a readout of the ESM-2 checkpoint in `repository`, whose weights are cached in `directory`.

    Its mixes read `head_count` heads, and are fitted on `chain_count` of `structures`, sampled with `seed`. For the
    shipped checkpoint they start from the shipped mixes, so that a network trained on those can be fine-tuned.
    """
    config_path, weights_path = fetch_checkpoint(repository, directory)
    checkpoint, config = Checkpoint(repository, compute_sha256(weights_path)), json.loads(config_path.read_bytes())
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    graph = onnx.load(convert_checkpoint(checkpoint, np.ones((layers, heads), bool), directory, int8=True))
    attention_names = [get_attention_name(layer) for layer in range(layers)]
    graph.graph.output.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in attention_names
    )
    session = open_session(graph.SerializeToString(), "cpu")

    rng = np.random.default_rng(seed)
    short_examples = [example for example in structures if len(example.sequence) <= _MAX_CHAIN_LENGTH]
    indices = rng.choice(
        len(short_examples),
        min(chain_count, len(short_examples)),
        replace=False,
        p=compute_sampling_weights(short_examples, 0.85),
    )
    embeddings, samples = [], []
    for example in track([short_examples[index] for index in indices], "Sampling attention"):
        inputs = build_graph_inputs(
            [example.sequence], len(example.sequence) + 2, np.zeros((1, layers * heads), np.float32)
        )
        embedding, *attention = session.run(["embedding", *attention_names], inputs)
        embeddings.append(embedding[0, 1:-1])
        samples.append(_sample_pairs(example, [layer[0, :, 1:-1, 1:-1] for layer in attention], rng))

    torch.manual_seed(seed)
    values, offsets, targets = (torch.from_numpy(np.concatenate(part)) for part in zip(*samples, strict=True))
    shipped = Readout.from_card(load_card("seqnet"))
    start = shipped.mixes.transpose(1, 0, 2).reshape(_MIX_COUNT, -1) if shipped.checkpoint == checkpoint else None
    mixes = _fit_mixes(values, offsets, targets, start, head_count, 16 * len(indices))
    by_layer = mixes.reshape(_MIX_COUNT, layers, heads).transpose(1, 0, 2).copy()
    if start is not None:
        return replace(shipped, mixes=by_layer)
    rows = np.concatenate(embeddings)
    return Readout(checkpoint, by_layer, rows.mean(0), rows.std(0))


def _sample_pairs(example: Example, attention: list[Floats], rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """Return each head's value as the graph sums it, the sequence offset and the targets, mostly of near pairs."""
    assert example.coordinates is not None
    rows, columns = np.triu_indices(len(example.sequence), 4)
    distances = np.linalg.norm(example.coordinates[rows] - example.coordinates[columns], axis=1)
    weights = 1 + 5 * (distances < 10)
    indices = rng.choice(len(rows), _PAIRS_PER_CHAIN, p=weights / weights.sum())
    rows, columns, distances = rows[indices], columns[indices], distances[indices]
    values = []
    for maps in attention:
        margins = maps.sum(1) + maps.sum(2)
        expected = margins[:, rows] * margins[:, columns] / margins.sum(1, keepdims=True)
        values.append(maps[:, rows, columns] + maps[:, columns, rows] - expected)
    same = (example.labels[rows] == example.labels[columns]) & (example.labels[rows] > 0)
    targets = np.stack([*(distances < radius for radius in _RADII), same], 1)
    return (
        (np.concatenate(values).T * 100).astype(np.float16),
        np.log(columns - rows, dtype=np.float32),
        targets.astype(np.float32),
    )


def _fit_mixes(
    values: torch.Tensor,
    offsets: torch.Tensor,
    targets: torch.Tensor,
    start: Floats | None,
    head_count: int,
    steps: int,
) -> Floats:
    """Fit the mixes as the first layer of a small classifier, whose other layers are then discarded.

    The heads that contribute least are pruned during the fit, so that the others can compensate.
    """
    sample = values[:: max(len(values) // 50_000, 1)].float()
    scales = sample.abs().mean(0) + 1e-3
    total_head_count = values.shape[1]
    mix = nn.Linear(total_head_count, _MIX_COUNT, bias=False)
    if start is not None:
        mix.weight.data = torch.from_numpy(start) * scales / 100
    classifier = nn.Sequential(nn.Linear(_MIX_COUNT + 1, 48), nn.ReLU(), nn.Linear(48, targets.shape[1]))
    groups: list[dict[str, Any]] = [
        {"params": mix.parameters(), "lr": 6e-3 if start is None else 1e-3},
        {"params": classifier.parameters()},
    ]
    optimiser = torch.optim.AdamW(groups, 6e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.01, steps)
    target_weights = torch.tensor([1.0] * len(_RADII) + [2.0])
    head_mask = torch.ones(total_head_count)
    for step in range(steps):
        pruned = np.interp(step / steps, _PRUNING_INTERVAL, (0, 1))
        kept_count = round(total_head_count * min(head_count / total_head_count, 1) ** pruned)
        importances = (mix.weight.detach().norm(dim=0) + 1e-9) * head_mask
        head_mask = torch.zeros(total_head_count).index_fill(0, importances.topk(kept_count).indices, 1)

        indices = torch.randint(len(values), (2048,))
        mixed = mix(values[indices].float() * (head_mask / scales)).asinh()
        logits = classifier(torch.cat([mixed, offsets[indices, None] - 4], 1))
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, targets[indices], target_weights).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    return np.asarray((mix.weight * head_mask * 100 / scales).detach().numpy())
