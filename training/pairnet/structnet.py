"""Trains structnet: the pair network on a chain's geometry."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from foldcut.core.arrays import Floats
from foldcut.core.config import RuntimeConfig
from foldcut.core.domains import Domain, build_domains
from foldcut.core.windows import WindowSettings
from foldcut.errors import SetupError
from foldcut.inference.cards import load_card
from foldcut.methods.heuristics.cleanup import CleanupSettings, estimate_fold_contacts
from foldcut.methods.heuristics.plddt_mask import PlddtMaskSettings, mark_ordered_residues
from foldcut.methods.pairnet.confidence import compute_calibration_features
from foldcut.methods.pairnet.model import PairModel
from foldcut.methods.pairnet.network import RESIDUES_PER_COARSE_TOKEN, Inputs
from foldcut.methods.structnet import StructNet, build_network_inputs

from ..checkpoints import load_checkpoint
from ..dataset import Example, load_examples
from ..loop import ExportResult
from ..recipe import DataSplit, Recipe
from .augment import remove_small_domains, sample_augmented_positions
from .ensemble import Ensemble
from .export import export_pair_network
from .geometry import PAIR_FEATURES, RESIDUE_FEATURES, compute_geometry_features
from .loss import Sample
from .network import NetworkSize, PairNetwork
from .onnx_weights import read_onnx_weights
from .synthetic_structures import StructureAugmenter, Trace, perturb_coordinates
from .task import PairSettings, PairTask

_WINDOWS = WindowSettings(max_unwindowed_length=1400)
_ANCHOR_SEPARATION = 16
_CLEANUP = CleanupSettings()


class StructNetwork(nn.Module):
    """Takes centred coordinates (B x L x 3) in angstroms and `present` (B x L)."""

    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        self.padded = True
        self.network = PairNetwork(RESIDUE_FEATURES, PAIR_FEATURES, size)

    def forward(self, coordinates: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(coordinates.device.type, enabled=False):
            residues, pairs = compute_geometry_features(coordinates, present)
        return self.network.forward(residues, pairs, present, self.padded)


class StructTask(PairTask):
    """Trains structnet."""

    method = "structnet"
    augmenter: StructureAugmenter

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        split = DataSplit.from_recipe(recipe, need_coordinates=True)
        split = replace(split, train=list(map(_remove_unfolded_domains, split.train)))
        task = cls(StructNetwork(recipe.build_settings(NetworkSize)), split, recipe.build_settings(PairSettings))
        table = recipe.get_path("models")
        predicted = load_examples(table, need_coordinates=True, need_plddt=True) if table else []
        task.augmenter = StructureAugmenter(
            [example for example in split.train if not example.ignored.any()], predicted
        )
        if directories := recipe.get_paths("teacher"):
            task.teacher = Ensemble(list(map(_load_teacher, directories)))
        return task

    def export(self) -> ExportResult:
        settings = {
            "windows": _WINDOWS._asdict(),
            "anchor_separation": _ANCHOR_SEPARATION,
            "plddt_mask": asdict(PlddtMaskSettings()),
            "cleanup": asdict(_CLEANUP),
        }
        return export_pair_network(self, ExportResult({}, settings, {}))

    def load_exported_model(self, directory: Path) -> PairModel:
        return StructNet(RuntimeConfig("cpu", directory))

    def mask_example(self, example: Example) -> Example:
        return example.select_residues(mark_ordered_residues(example.chain).nonzero()[0])

    def compute_calibration_features(self, example: Example, domains: Sequence[Domain]) -> Floats:
        contacts = [estimate_fold_contacts(domain.residues, example.chain, _CLEANUP) for domain in domains]
        return compute_calibration_features(domains, contacts, example.plddt)

    def build_inputs(self, example: Example) -> Inputs:
        return build_network_inputs(Trace.from_example(example).coordinates)

    def sample_augmented(self, example: Example, rng: np.random.Generator) -> Sample:
        if example.ignored.any():  # a synthetic structure has no ignored residues, so these are only trimmed
            positions = sample_augmented_positions(example.labels, rng)
            trace, ignored = Trace.from_example(example).select_residues(positions), example.ignored[positions]
        else:
            trace = self.augmenter.augment(example, rng)
            ignored = np.zeros(len(trace.labels), bool)
        # Serving aligns the token grid to the fold by padding the start of the chain, so training pads it too.
        padding = int(rng.integers(RESIDUES_PER_COARSE_TOKEN))
        source = perturb_coordinates(trace.coordinates, rng).astype(np.float32), padding
        labels = np.pad(remove_small_domains(trace.labels), (padding, 0))
        return Sample(source, labels, np.pad(ignored, (padding, 0), constant_values=True))

    def build_sample_inputs(self, source: tuple[Floats, int]) -> Inputs:
        return build_network_inputs(*source)


def _remove_unfolded_domains(example: Example) -> Example:
    """Unlabel the domains with few contacts. CATH calls a lone helix a domain, and foldcut does not."""
    labels, chain = example.labels.copy(), example.chain
    for domain in build_domains(example.labels, 1.0):
        if estimate_fold_contacts(domain.residues, chain, _CLEANUP) < _CLEANUP.min_fold_contacts:
            labels[domain.residues] = 0
    return example if np.array_equal(labels, example.labels) else example.relabel(labels)


def _load_teacher(directory: Path) -> nn.Module:
    """Return the frozen network in `directory`, which holds a run or exported models."""
    if (directory / "structnet.json").exists():
        weights = read_onnx_weights(load_card("structnet", directory))
    else:
        checkpoint = load_checkpoint(directory)
        if (method := checkpoint["recipe"]["method"]) != "structnet":
            raise SetupError(f"--teacher must be a structnet run, got the {method} run {directory}")
        weights = checkpoint["weights"]
    teacher = StructNetwork(NetworkSize.from_weights(weights))
    teacher.load_state_dict(weights)
    return teacher.eval().requires_grad_(False).to(memory_format=torch.channels_last)
