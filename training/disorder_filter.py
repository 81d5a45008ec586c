"""Trains the disorder filter, which finds obvious disorder from the sequence alone."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from foldcut.core.arrays import Floats
from foldcut.inference.cards import load_card
from foldcut.inference.esm.encoder import VOCABULARY_SIZE, tokenize_sequence
from foldcut.methods.disorder_filter import (
    DISORDER_FILTER_SUFFIX,
    DisorderFilter,
    DisorderFilterSettings,
    select_positions,
)

from .dataset import Example, compute_cluster_weights
from .export import round_scores, to_onnx
from .loop import ExportResult, TrainingTask, use_mixed_precision
from .optimiser import build_muon_and_adamw
from .recipe import DataSplit, Recipe

_DILATIONS = (1, 1, 2, 4, 8, 16, 3)
_RESIDUES_PER_STEP = 8192
_LEARNING_RATE, _WEIGHT_DECAY = 4e-3, 0.05
_THRESHOLDS = np.arange(2, 60, 2) / 100
_MAX_LOST_FRACTION = 0.002  # of the validation domains' residues


class DisorderFilterNetwork(nn.Module):
    """Takes tokens (B x L). Returns each residue's probability of being in a domain (B x L)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY_SIZE, width)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 5, padding=2 * d, dilation=d) for d in _DILATIONS)
        self.out = nn.Conv1d(width, 1, 9, padding=4)

    def compute_logits(self, tokens: Tensor, present: Tensor | float = 1.0) -> Tensor:
        """Return the logits of `tokens` (B x L). `present` (B x 1 x L) is 0 between the chains of a packed row."""
        track = self.embed(tokens).transpose(1, 2) * present
        for layer in self.layers:
            track = track + layer(track).relu() * present
        return torch.squeeze(self.out(track), 1)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.compute_logits(tokens).sigmoid()


class DisorderFilterTask(TrainingTask[list[Example]]):
    """Chains are packed end to end in one row of a fixed length, with gaps wider than any convolution."""

    def __init__(self, split: DataSplit, width: int, chains_per_epoch: int) -> None:
        self.model = self.network = DisorderFilterNetwork(width)
        self.train, self.valid, self.chains_per_epoch = split.train, split.valid, chains_per_epoch
        self.weights = compute_cluster_weights(split.train)

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        return cls(DataSplit.from_recipe(recipe), recipe["width"], recipe["chains_a_round"])

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        return build_muon_and_adamw(self.model, _LEARNING_RATE, _WEIGHT_DECAY)

    def sample_steps(self, rng: np.random.Generator) -> list[list[Example]]:
        steps: list[list[Example]] = [[]]
        for index in rng.choice(len(self.train), self.chains_per_epoch, p=self.weights).tolist():
            if sum(len(example.sequence) for example in steps[-1]) >= _RESIDUES_PER_STEP:
                steps.append([])
            steps[-1].append(self.train[index])
        return steps

    def compute_losses(self, step: list[Example], device: torch.device) -> Iterator[Tensor]:
        gap = np.zeros((4, 2 * max(_DILATIONS)), np.int64)
        chains = [
            [tokenize_sequence(example.sequence), np.ones_like(example.labels), example.labels > 0, ~example.ignored]
            for example in step
        ]
        packed = np.concatenate([part for chain in chains for part in (np.array(chain), gap)], axis=1)
        row = np.pad(packed, ((0, 0), (0, _RESIDUES_PER_STEP)))[:, None, :_RESIDUES_PER_STEP]
        tokens, present, inside, scored = torch.from_numpy(row).to(device)
        with use_mixed_precision(device):
            logits = self.network.compute_logits(tokens, present.unsqueeze(1))
        yield nn.functional.binary_cross_entropy_with_logits(logits.float(), inside.float(), scored.float())

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the fraction of residues that `model` removes on `device`, at the highest acceptable threshold."""
        tokens = (torch.from_numpy(tokenize_sequence(example.sequence)[None]).to(device) for example in self.valid)
        curves: list[Floats] = [model(row)[0].cpu().numpy() for row in tokens]
        domain_residue_count = sum(np.count_nonzero(example.labels) for example in self.valid)
        best = {"removed": 0.0, "lost": 0.0, "threshold": 0.0}
        for threshold in _THRESHOLDS.tolist():
            kept_labels = [
                example.labels[select_positions(example.sequence, curve, DisorderFilterSettings(threshold))]
                for example, curve in zip(self.valid, curves, strict=True)
            ]
            lost = 1 - sum(map(np.count_nonzero, kept_labels)) / max(domain_residue_count, 1)
            if lost > _MAX_LOST_FRACTION:
                break
            removed = 1 - sum(map(len, kept_labels)) / sum(map(len, curves))
            best = {"removed": removed, "lost": float(lost), "threshold": threshold}
        return best

    def export(self) -> ExportResult:
        with torch.no_grad():
            scores = self.validate(self.model.eval(), torch.device("cpu"))
        batches = [{"tokens": tokenize_sequence(example.sequence)[None]} for example in self.valid[:4]]
        graph = to_onnx(self.model, batches, {"tokens": {1: "length"}})
        return ExportResult(
            {DISORDER_FILTER_SUFFIX: graph},
            {"disorder_filter": asdict(DisorderFilterSettings(scores["threshold"]))},
            round_scores(scores),
        )


def load_disorder_filter(directory: Path | None) -> DisorderFilter:
    """Return the filter that was exported to `directory`, or the shipped seqnet's if that is None."""
    return DisorderFilter(load_card("screen", directory) if directory else load_card("seqnet"))
