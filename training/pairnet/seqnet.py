"""Trains seqnet: the pair network on ESM-2's last layer and a few mixes of its attention heads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.composition import CORE_RESIDUES, compute_residue_fraction
from foldcut.core.config import RuntimeConfig
from foldcut.core.windows import WindowSettings
from foldcut.errors import SetupError
from foldcut.inference.cards import load_card
from foldcut.inference.esm.encoder import MAX_WINDOW_LENGTH
from foldcut.methods.disorder_filter import DISORDER_FILTER_SUFFIX, DisorderFilter
from foldcut.methods.pairnet.model import PairModel, Window
from foldcut.methods.pairnet.network import Inputs
from foldcut.methods.pairnet.runner import PairRunner, WindowOutput
from foldcut.methods.seqnet import SeqNet

from ..dataset import LONE_HELIX_PREFIX, Example
from ..disorder_filter import load_disorder_filter
from ..esm.cache import QUANTISATION_STEP, EsmCache
from ..loop import ExportResult, TrainingTask
from ..recipe import DataSplit, Recipe
from .augment import remove_small_domains, sample_augmented_positions
from .ensemble import Ensemble
from .export import export_pair_network
from .loss import Sample
from .network import NetworkSize, PairNetwork
from .task import PairSettings, PairTask

_CHANNEL_DROPOUT, _EMBEDDING_DROPOUT, _EMBEDDING_NOISE = 0.4, 0.3, 0.3
_EMBEDDING_SCALE = 0.3  # so that the network learns from the attention first
_WINDOWS = WindowSettings(MAX_WINDOW_LENGTH, MAX_WINDOW_LENGTH, min_overlap=256)
_MIN_REPEAT_LENGTH = 40
_GAIN_NOISE = 0.2
_REVERSAL_PROBABILITY = 0.2
_MIN_CORE_FRACTION = 0.12  # of a domain's residues; alpha-synuclein has 0.11, and most folds twice that
_SHEET_CLASSES = ("2.", "3.")  # CATH's classes; a sheet's core may be of valines
_RELABELLED_WEIGHT = 4  # chains with a lone helix are few, and are the hardest negatives


class SeqNetwork(nn.Module):
    """Takes embedding (B x L x width), pairs (B x K x L x L) and present (B x L)."""

    def __init__(self, embedding_width: int, mixes: int, size: NetworkSize) -> None:
        super().__init__()
        self.padded = True
        self.network = PairNetwork(embedding_width, mixes, size)

    def forward(self, embedding: Tensor, pairs: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            # The embedding lets the network memorise a family's domains. The attention maps generalise to new ones.
            channels = nn.functional.dropout(torch.ones_like(embedding[:, :1]), _CHANNEL_DROPOUT)
            embedding = embedding * (channels * (torch.rand_like(embedding[:, :1, :1]) > _EMBEDDING_DROPOUT))
            embedding = embedding + _EMBEDDING_NOISE * torch.randn_like(channels)
            gain = torch.randn_like(pairs[:, :, :1, :1]) / 2 + torch.randn_like(pairs[:, :1, :1, :1])
            pairs = pairs * (_GAIN_NOISE * gain).exp()
        return self.network.forward(embedding * _EMBEDDING_SCALE, pairs, present, self.padded)


class _CachedSeqNet(SeqNet):
    """seqnet as it is served, on sequences that have already been filtered for disorder and encoded by ESM-2."""

    def __init__(self, directory: Path, cache: EsmCache) -> None:
        runtime = RuntimeConfig("cpu", directory)
        super().__init__(runtime)
        self._cache, self._pair_runner = cache, PairRunner(load_card("seqnet", directory), runtime, 1)

    def find_included_parts(self, chain: Chain) -> list[Ints]:
        return [np.arange(len(chain))]

    def run_network(self, windows: Sequence[Window], *, keep_esm_states: bool) -> list[WindowOutput]:
        inputs = [self._cache.get_encoding(chain.sequence) for chain, _ in windows]
        return list(map(WindowOutput, self._pair_runner.run(inputs)))


class SeqTask(PairTask):
    """Trains seqnet, on the chains that are in an ESM-2 cache."""

    method = "seqnet"
    cache: EsmCache
    disorder_filter: DisorderFilter

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        cache = EsmCache.from_recipe(recipe)
        network = SeqNetwork(len(cache.readout.mean), cache.readout.mixes.shape[1], recipe.build_settings(NetworkSize))
        split = DataSplit.from_recipe(recipe, keep=cache.filter_cached)
        train = list(map(_remove_lone_helices, split.train))
        is_relabelled = [new is not old for new, old in zip(train, split.train, strict=True)]
        split = replace(split, train=train, weights=split.weights * np.where(is_relabelled, _RELABELLED_WEIGHT, 1))
        task = cls(network, split, recipe.build_settings(PairSettings))
        task.cache, task.disorder_filter = cache, load_disorder_filter(recipe.get_path("screen"))
        return task

    def build_inputs(self, example: Example) -> Inputs:
        return self.cache.get_stored(example.sequence)

    def prepare_batch(self, batch: Mapping[str, Floats | Tensor], device: torch.device) -> dict[str, Tensor]:
        # The cache's int8 values are scaled on the device, so that a quarter of the bytes are transferred.
        tensors = super().prepare_batch(batch, device)
        return tensors | {name: tensors[name].float() * QUANTISATION_STEP for name in ("embedding", "pairs")}

    def sample_augmented(self, example: Example, rng: np.random.Generator) -> Sample:
        positions = sample_augmented_positions(example.labels, rng, _REVERSAL_PROBABILITY)
        source, labels = (example.sequence, positions.astype(np.int16)), remove_small_domains(example.labels[positions])
        return Sample(source, labels, example.ignored[positions], example.splittable[positions])

    def build_sample_inputs(self, source: tuple[str, Ints]) -> Inputs:
        stored, positions = self.cache.get_stored(source[0]), source[1]
        pairs = stored["pairs"].take(positions, 1).take(positions, 2)
        return {"embedding": stored["embedding"][positions], "pairs": pairs}

    def add_ensemble_members(self, others: Sequence[TrainingTask[Any, Any]]) -> None:
        if not all(isinstance(other, SeqTask) and other.cache.directory == self.cache.directory for other in others):
            raise SetupError("only seqnet runs on one ESM-2 cache can be exported together")
        self.model = Ensemble([task.model for task in (self, *others)])

    def export(self) -> ExportResult:
        settings = {
            "windows": _WINDOWS._asdict(),
            "disorder_filter": asdict(self.disorder_filter.settings),
            "min_repeat_length": _MIN_REPEAT_LENGTH,
        }
        extras = ExportResult({DISORDER_FILTER_SUFFIX: self.disorder_filter.graph}, settings, {})
        return export_pair_network(self, self.cache.add_readout(extras))

    def load_exported_model(self, directory: Path) -> PairModel:
        return _CachedSeqNet(directory, self.cache)


def _remove_lone_helices(example: Example) -> Example:
    """Unlabel the lone helices. CATH and DPAM call some of them domains, and foldcut does not."""
    helices = [label for label in range(1, example.labels.max() + 1) if _is_lone_helix(example, label)]
    return example.relabel(np.where(np.isin(example.labels, helices), 0, example.labels)) if helices else example


def _is_lone_helix(example: Example, label: int) -> bool:
    """Decide by the superfamily, or by too few of the residues that form a core or bind a metal."""
    superfamily = example.get_superfamily(label)
    core_fraction = compute_residue_fraction(CORE_RESIDUES + "X", example.get_domain_sequence(label))
    has_no_core = core_fraction < _MIN_CORE_FRACTION and not superfamily.startswith(_SHEET_CLASSES)
    return superfamily.startswith(LONE_HELIX_PREFIX) or has_no_core
