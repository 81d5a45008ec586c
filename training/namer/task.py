"""Trains a domain embedder to separate superfamilies, and to give aligned residues similar states."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foldcut.core.arrays import Floats, Ints, round_up

from ..dataset import Example
from ..loop import TrainingTask, use_mixed_precision
from ..optimiser import build_muon_and_adamw
from .homolog_pairs import Homolog
from .network import DILATIONS, EMBEDDING_WIDTH

Arrays = dict[str, Floats | Ints]
"""A network's inputs by name, with one row per residue."""

_RESIDUES_PER_STEP = 4600
_MARGIN, _FAMILY_LOGIT_SCALE, _STATE_LOGIT_SCALE = 0.15, 20.0, 12.0
_MAX_ANCHORS = 640  # residues per step in the contrastive state loss
_STATE_WEIGHT = 1.0
_MAX_FULL_WEIGHT_LENGTH = 200  # residues


class HomologPair(NamedTuple):
    """A domain's index and one of its homologs, or the domain itself if it has none."""

    first: int
    second: Homolog
    seed: int


class FamilyCentres(nn.Module):
    """A unit vector for each superfamily: the sum of a topology term (`shared`) and a superfamily term (`own`)."""

    def __init__(self, superfamilies: Sequence[str]) -> None:
        super().__init__()
        _, topologies = np.unique([code.rpartition(".")[0] for code in superfamilies], return_inverse=True)
        self.topology_indices = torch.from_numpy(topologies)
        # Flat, so that they go to AdamW: Muon would give the rarest superfamily as large a step as the commonest.
        self.own = nn.Parameter(0.1 * torch.randn(len(superfamilies) * EMBEDDING_WIDTH))
        self.shared = nn.Parameter(0.1 * torch.randn((int(topologies.max()) + 1) * EMBEDDING_WIDTH))

    def forward(self) -> Tensor:
        specific, shared = (term.view(-1, EMBEDDING_WIDTH) for term in (self.own, self.shared))
        return functional.normalize(specific + shared[self.topology_indices.to(shared.device)], dim=1)


class Embedding(nn.Module):
    """The trained module: the embedder, which is exported, and the superfamilies' centres, which are not."""

    def __init__(self, embedder: nn.Module, centres: FamilyCentres) -> None:
        super().__init__()
        self.embedder, self.centres = embedder, centres


class EmbeddingTask(TrainingTask[list[HomologPair]]):
    """The sampling, losses and validation common to the structure network and the sequence network."""

    def __init__(
        self,
        embedder: nn.Module,
        domains: Sequence[Example],
        valid: Sequence[Example],
        homologs: Mapping[int, Sequence[Homolog]],
        pairs_per_epoch: int,
        learning_rate: float,
    ) -> None:
        self.train, self.valid, self.homologs = domains, valid, homologs
        self.pairs_per_epoch, self.learning_rate = pairs_per_epoch, learning_rate
        self.superfamilies, self.family_indices = np.unique(
            [domain.superfamilies for domain in domains], return_inverse=True
        )
        self.model = self.embedding = Embedding(embedder, FamilyCentres(self.superfamilies.tolist()))
        self.weights = _compute_domain_weights(domains)

    @abstractmethod
    def build_inputs(self, domain: Example, positions: Ints, rng: np.random.Generator | None) -> Arrays:
        """Return the embedder's inputs for the `positions` of `domain`, augmented if `rng` is given."""

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        return build_muon_and_adamw(self.model, self.learning_rate, 0.1)

    def sample_steps(self, rng: np.random.Generator) -> list[list[HomologPair]]:
        steps: list[list[HomologPair]] = [[]]
        residue_count = 0
        for first in rng.choice(len(self.train), self.pairs_per_epoch, p=self.weights).tolist():
            choices = self.homologs.get(first) or [Homolog(first, np.arange(len(self.train[first].sequence)))]
            second = choices[int(rng.integers(len(choices)))]
            if residue_count > _RESIDUES_PER_STEP:
                steps.append([])
                residue_count = 0
            steps[-1].append(HomologPair(first, second, int(rng.integers(2**62))))
            residue_count += len(second.matches) + len(self.train[second.domain].sequence)
        return steps

    def embed(
        self, domains: Sequence[int], positions: Sequence[Ints], rng: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor, Ints]:
        """Embed the `positions` of the training `domains` (indices) on `device`, augmented with `rng`.

        Return the packed residue states, the embeddings, and each domain's start row.
        """
        batch, starts = _pack_domains(
            [
                self.build_inputs(self.train[index], subset, rng)
                for index, subset in zip(domains, positions, strict=True)
            ]
        )
        with use_mixed_precision(device):
            states, embeddings = self.embedding.embedder(**_to_tensors(batch, device))
        return states, embeddings, starts

    def compute_family_loss(self, embeddings: Tensor, domains: Sequence[int]) -> Tensor:
        """Return the additive-margin softmax loss of the `embeddings` of the training `domains` (indices)."""
        families = torch.from_numpy(self.family_indices[list(domains)]).to(embeddings.device)
        cosines = embeddings @ self.embedding.centres().T
        margins = _MARGIN * functional.one_hot(families, cosines.shape[1])
        return functional.cross_entropy(_FAMILY_LOGIT_SCALE * (cosines - margins), families, label_smoothing=0.02)

    def compute_losses(self, step: list[HomologPair], device: torch.device) -> Iterator[Tensor]:
        rng = np.random.default_rng(step[0].seed)
        domains = [pair.first for pair in step] + [pair.second.domain for pair in step]
        positions = [sample_augmented_residues(len(self.train[index].sequence), rng) for index in domains]
        states, embeddings, starts = self.embed(domains, positions, rng, device)

        anchors, matches = [], []
        for index, pair in enumerate(step):
            other = index + len(step)
            rows = np.full(len(self.train[pair.second.domain].sequence) + 1, -1)  # the last is for "no match"
            rows[positions[other]] = starts[other] + np.arange(len(positions[other]))
            matches.append(rows[pair.second.matches[positions[index]]])
            anchors.append(starts[index] + np.arange(len(positions[index])))
        first_target = int(starts[len(step)])
        targets = np.concatenate(matches) - first_target
        yield self.compute_family_loss(embeddings, domains) + compute_state_loss(
            states[np.concatenate(anchors)], states[first_target:], targets, rng
        )

    def compute_outputs(self, embedder: nn.Module, domain: Example, device: torch.device) -> tuple[Floats, Floats]:
        """Return the residue states and the embedding of `domain` from `embedder` on `device`, unaugmented."""
        inputs = self.build_inputs(domain, np.arange(len(domain.sequence)), None)
        states, embeddings = embedder(**_to_tensors(inputs, device))
        return states.cpu().numpy(), embeddings[0].cpu().numpy()

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the nearest-centre accuracy of `model` on `device`, over validation domains of known superfamilies."""
        assert isinstance(model, Embedding)
        known = [domain for domain in self.valid if domain.superfamilies in self.superfamilies] or self.valid
        embeddings = np.stack([self.compute_outputs(model.embedder, domain, device)[1] for domain in known])
        predicted = self.superfamilies[(embeddings @ model.centres().cpu().numpy().T).argmax(1)]
        return {"nearest_centre": float(np.mean(predicted == [domain.superfamilies for domain in known]))}


def compute_state_loss(states: Tensor, others: Tensor, matches: Ints, rng: np.random.Generator) -> Tensor:
    """Return the contrastive loss of matching each row of `states` to its row of `others`, given by `matches`.

    Rows with a negative match are ignored, and `rng` samples the anchors from the rest.
    """
    anchors = rng.permutation((matches >= 0).nonzero()[0])[:_MAX_ANCHORS]
    if not len(anchors):
        return states.sum() * 0
    logits = (_STATE_LOGIT_SCALE * states[torch.from_numpy(anchors)]) @ others.T
    return _STATE_WEIGHT * functional.cross_entropy(logits, torch.from_numpy(matches[anchors]).to(states.device))


def sample_augmented_residues(length: int, rng: np.random.Generator) -> Ints:
    """Return the positions left of a domain of `length` residues after `rng` trims its ends and deletes loops."""
    keep_mask = np.ones(length, bool)
    before, after = rng.integers(0, length // 7 + 1, 2) * (rng.random(2) < 0.4)
    keep_mask[:before] = keep_mask[length - after :] = False
    for start in rng.integers(length, size=rng.poisson(0.3 + length / 250)):
        keep_mask[start : start + rng.integers(1, 2 + length // 12)] = False
    return keep_mask.nonzero()[0] if 2 * keep_mask.sum() > length else np.arange(length)


def _pack_domains(domains: Sequence[Arrays]) -> tuple[Arrays, Ints]:
    """Return `domains` concatenated with gaps that no convolution crosses, and each one's start row."""
    lengths = np.array([len(next(iter(inputs.values()))) for inputs in domains])
    ends = np.cumsum(lengths + max(DILATIONS))
    starts = ends - lengths - max(DILATIONS)
    rows = round_up(int(ends[-1]), 256)  # few shapes, so that compiled kernels are reused
    batch: dict[str, Any] = {
        name: np.zeros((rows, *array.shape[1:]), array.dtype) for name, array in domains[0].items()
    }
    batch["members"] = np.zeros((len(domains), rows), np.float32)
    for index, (inputs, start, length) in enumerate(zip(domains, starts, lengths, strict=True)):
        batch["members"][index, start : start + length] = 1
        for name, values in inputs.items():
            batch[name][start : start + length] = values + start if name == "neighbours" else values
    return batch, starts


def _to_tensors(inputs: Arrays, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values).to(device) for name, values in inputs.items()}


def _compute_domain_weights(domains: Sequence[Example]) -> Floats:
    """Return weights uniform over a superfamily's clusters, and biased to small superfamilies and short domains."""
    cluster_sizes = Counter(domain.cluster for domain in domains)
    family_sizes = Counter(family for family, _ in {(domain.superfamilies, domain.cluster) for domain in domains})
    weights = np.array([1 / cluster_sizes[d.cluster] / family_sizes[d.superfamilies] ** 0.2 for d in domains])
    weights *= np.minimum(_MAX_FULL_WEIGHT_LENGTH / np.array([len(domain.sequence) for domain in domains]), 1) ** 0.5
    return np.asarray(weights / weights.sum())
