"""The batching and validation that structnet and seqnet share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from foldcut.core.arrays import Floats, round_up
from foldcut.core.domains import Domain
from foldcut.evaluation.metrics import POOLED_METRICS, score_chains, summarise
from foldcut.inference.cards import ModelCard
from foldcut.methods.pairnet.confidence import compute_calibration_features
from foldcut.methods.pairnet.decoding import DecoderSettings, PairMaps, decode_labels
from foldcut.methods.pairnet.model import PairModel
from foldcut.methods.pairnet.network import Inputs, build_pair_maps, pad_and_stack

from ..dataset import Example
from ..loop import TrainingTask, use_mixed_precision
from ..optimiser import build_muon_and_adamw
from ..recipe import DataSplit
from .loss import Sample, Targets, compute_pair_loss, stack_targets
from .onnx_weights import read_onnx_weights

type PairStep = list[list[Sample]]
"""The batches whose gradients one optimiser step accumulates, each sorted by length."""
type CollatedStep = list[tuple[dict[str, Tensor], Targets]]

_PAIRS_PER_BATCH = 450_000  # more would not fit in a CPU's cache
_MAX_CHAINS_PER_BATCH = 10
_BATCHES_PER_STEP = 2
_MAX_FULL_WEIGHT_LENGTH = 450  # residues; a longer chain costs its square, and teaches little more
_LENGTH_MULTIPLE = 16  # few shapes, so that compiled convolutions are reused


@dataclass(frozen=True)
class PairSettings:
    """The optimisation options. The fields are named as the command's options are."""

    chains_a_round: int = 6000
    rate: float = 2.5e-3
    weight_decay: float = 0.2
    teacher_share: float = 0.5
    """The teacher's fraction of the targets. The labels make the rest."""
    batch_scale: int = 1
    """A factor on the batch size, whose default suits a CPU's cache."""
    size_exponent: float = 0.25
    """How much more weight small domains get in the loss."""
    link: float | None = None
    """The decoder's `link`, if export is not to choose it."""


class PairTask(TrainingTask[PairStep, CollatedStep]):
    """Trains the pair network `model` on `split`, with `settings`."""

    method: ClassVar[str]
    teacher: nn.Module | None = None
    """A trained network on the same inputs. Its probabilities soften the labels, many of which are ambiguous."""

    def __init__(self, model: nn.Module, split: DataSplit, settings: PairSettings) -> None:
        self.model = model.to(memory_format=torch.channels_last)
        self.train, self.valid, self.settings = split.train, split.valid, settings
        lengths = np.array([len(example.sequence) for example in self.train])
        weights = split.weights * np.minimum(_MAX_FULL_WEIGHT_LENGTH / lengths, 1)
        self.weights = weights / weights.sum()

    @abstractmethod
    def build_inputs(self, example: Example) -> Inputs:
        """Return the inputs of `example`, without augmentation."""

    @abstractmethod
    def sample_augmented(self, example: Example, rng: np.random.Generator) -> Sample:
        """Return a training sample made from `example` with `rng`."""

    @abstractmethod
    def build_sample_inputs(self, source: Any) -> Inputs:
        """Return the inputs of a sample from its `source`."""

    @abstractmethod
    def load_exported_model(self, directory: Path) -> PairModel:
        """Return the served form of the model that was exported to `directory`."""

    def prepare_batch(self, batch: Mapping[str, Floats | Tensor], device: torch.device) -> dict[str, Tensor]:
        """Return the stacked inputs `batch` on `device`, as the network takes them."""
        return to_tensors(batch, device)

    def mask_example(self, example: Example) -> Example:
        """Return the residues of `example` that reach the network when it is served."""
        return example

    def compute_calibration_features(self, example: Example, domains: Sequence[Domain]) -> Floats:
        """Return the features from which the served model computes its confidence in the `domains` of `example`."""
        return compute_calibration_features(domains, None, None)

    def read_exported_weights(self, card: ModelCard) -> dict[str, Tensor]:
        return read_onnx_weights(card)

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        return build_muon_and_adamw(self.model, self.settings.rate, self.settings.weight_decay)

    def sample_steps(self, rng: np.random.Generator) -> list[PairStep]:
        indices = rng.choice(len(self.train), self.settings.chains_a_round, p=self.weights).tolist()
        samples = (self.sample_augmented(self.train[index], rng) for index in indices)
        batches: list[list[Sample]] = [[]]
        for sample in sorted(samples, key=lambda sample: len(sample.labels)):
            capacity = min(_PAIRS_PER_BATCH / self._pad_length(len(sample.labels)) ** 2, _MAX_CHAINS_PER_BATCH)
            if len(batches[-1]) >= max(int(self.settings.batch_scale * capacity), 1):
                batches.append([])
            batches[-1].append(sample)
        shuffled = [batches[index] for index in rng.permutation(len(batches))]
        return [shuffled[start : start + _BATCHES_PER_STEP] for start in range(0, len(shuffled), _BATCHES_PER_STEP)]

    def collate(self, step: PairStep) -> CollatedStep:
        batches = []
        for samples in step:
            length = self._pad_length(len(samples[-1].labels))
            inputs = pad_and_stack([self.build_sample_inputs(sample.source) for sample in samples], length)
            batches.append((to_tensors(inputs, torch.device("cpu")), stack_targets(samples, length)))
        return batches

    def compute_losses(self, step: CollatedStep, device: torch.device) -> Iterator[Tensor]:
        if self.teacher is not None and next(self.teacher.parameters()).device.type != device.type:
            self.teacher.to(device)
        typical_chain_count = self.settings.batch_scale * _BATCHES_PER_STEP * _MAX_CHAINS_PER_BATCH / 2
        for batch, targets in step:
            inputs = self.prepare_batch(batch, device)
            with use_mixed_precision(device):
                logits = self.model(**inputs)
                teacher_logits = None if self.teacher is None else self.teacher(**inputs)
            loss = compute_pair_loss(
                logits,
                targets,
                inputs["present"],
                teacher_logits,
                self.settings.teacher_share,
                self.settings.size_exponent,
            )
            yield loss / typical_chain_count

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        chains = []
        for example in map(self.mask_example, self.valid):
            if example.labels.any():
                predicted = decode_labels(self._predict_maps(model, example, device), DecoderSettings())[0]
                chains.append((example.labels, predicted, example.ignored))
        summary = summarise(score_chains(chains))
        return {metric: summary[metric] for metric in ("iou", "iou_multi", "f1_multi", "accuracy", *POOLED_METRICS)}

    def _predict_maps(self, model: nn.Module, example: Example, device: torch.device) -> PairMaps:
        length = len(example.sequence)
        batch = pad_and_stack([self.build_inputs(example)], self._pad_length(length))
        same, residues = model(**self.prepare_batch(batch, device))
        return build_pair_maps(same[0].cpu().numpy(), residues[0].cpu().numpy(), length)

    def _pad_length(self, length: int) -> int:
        return round_up(length, _LENGTH_MULTIPLE * min(self.settings.batch_scale, 2))


def to_tensors(arrays: Mapping[str, Floats | Tensor], device: torch.device) -> dict[str, Tensor]:
    """Return `arrays` as tensors on `device`."""
    return {name: torch.as_tensor(values).to(device, non_blocking=True) for name, values in arrays.items()}
