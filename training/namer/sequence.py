"""Trains the network that predicts the structure network's outputs from ESM-2's, so both share a reference library.

The target of a domain with a structure is that structure's embedding and residue states. The target of one without is
the centre of its superfamily's structures.
"""

import functools
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Self

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from foldcut.annotate.superfamily.classifier import Embedder
from foldcut.annotate.superfamily.library import open_model_library
from foldcut.annotate.superfamily.search import SearchSettings
from foldcut.core.arrays import Floats, round_up
from foldcut.inference.cards import ModelCard, load_card

from ..esm.cache import QUANTISATION_STEP, EsmCache
from ..export import read_initialisers, round_scores, to_onnx
from ..loop import ExportResult, TrainingTask, use_mixed_precision
from ..optimiser import build_muon_and_adamw
from ..recipe import Recipe
from .calibration import calibrate_search, fit_homolog_probability, remove_near_test
from .network import DILATIONS, STATE_WIDTH, SequenceEmbedder
from .sequence_domains import LabelledDomain, compute_domain_weights, find_contexts, list_domains
from .task import sample_augmented_residues

type SequenceStep = tuple[list[int], int]
"""The indices of a step's domains, and the seed of their augmentation."""

_LEARNING_RATE, _WEIGHT_DECAY = 2e-3, 0.1
_CHANNEL_DROPOUT, _NOISE = 0.25, 0.3
_EMBEDDING_LOSS_WEIGHT, _STATE_LOSS_WEIGHT = 3.0, 2.0
_MARGIN, _FAMILY_LOGIT_SCALE, _STATE_LOGIT_SCALE, _LABEL_SMOOTHING = 0.15, 20.0, 12.0, 0.02
_RESIDUES_PER_STEP = 4096
_MAX_ANCHORS = 4096  # residues per step in the contrastive state loss
_SEARCH = SearchSettings(shift=0.2)


class SequenceNamerTask(TrainingTask[SequenceStep, dict[str, Tensor]]):
    """Trains seqnamer as `recipe` says. The structure network is a frozen teacher."""

    def __init__(self, recipe: Recipe) -> None:
        self.cache, card = EsmCache.from_recipe(recipe), load_card("namer", recipe.get_path("model_dir"))
        self.library = open_model_library(card)
        self.train_tables, self.threshold = recipe.get_paths("train"), recipe.get("threshold")
        self.model = SequenceEmbedder(len(self.cache.readout.mean), recipe["width"], recipe["pooled_width"])
        self.samples_per_epoch, self.learning_rate = recipe["chains_a_round"], recipe["rate"] or _LEARNING_RATE
        self.residues_per_step = _RESIDUES_PER_STEP * recipe["batch_scale"]

        keep = functools.partial(self.cache.filter_cached, need_maps=False)
        tables = recipe.load_tables("train", keep)
        fractions = recipe.get_table_fractions() or list(map(len, tables))
        self.train = [example for table in tables for example in table]
        self.valid = [example for table in recipe.load_tables("valid", keep) for example in table]
        self.valid_domains = list_domains(self.valid, {}, None)
        sequences = (example.sequence for table in recipe.load_tables("contexts") for example in table)
        contexts = find_contexts(self.train, [sequence for sequence in sequences if sequence in self.cache])
        teacher = Embedder(card)
        groups = [list_domains(table, contexts, teacher) for table in tables]

        self.family_indices, self.centres = self._compute_centres([domain for group in groups for domain in group])
        self._device_centres = functools.cache(self.centres.to)
        groups = [[domain for domain in group if domain.superfamily in self.family_indices] for group in groups]
        self.domains = [domain for group in groups for domain in group]
        pairs = zip(groups, fractions, strict=True)
        weights = np.concatenate([fraction * compute_domain_weights(group) for group, fraction in pairs])
        self.weights = weights / weights.sum()

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        return cls(recipe)

    def read_exported_weights(self, card: ModelCard) -> dict[str, Tensor]:
        # Each linear layer has a 2D input, so it is exported as a Gemm that keeps its weights' names and layout.
        return read_initialisers(onnx.load_from_string(card.read(".onnx")).graph)

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        return build_muon_and_adamw(self.model, self.learning_rate, _WEIGHT_DECAY)

    def sample_steps(self, rng: np.random.Generator) -> list[SequenceStep]:
        indices = rng.choice(len(self.domains), self.samples_per_epoch, p=self.weights)
        step_numbers = np.cumsum([self.domains[index].length for index in indices]) // self.residues_per_step
        groups = np.split(indices, np.flatnonzero(np.diff(step_numbers)) + 1)
        return [(group.tolist(), int(rng.integers(2**62))) for group in groups]

    def collate(self, step: SequenceStep) -> dict[str, Tensor]:
        """Return the domains of `step` packed end to end, with gaps that no convolution crosses."""
        rng, domains = np.random.default_rng(step[1]), [self.domains[index] for index in step[0]]
        subsets = [sample_augmented_residues(domain.length, rng) for domain in domains]
        ends = np.cumsum([len(subset) + max(DILATIONS) for subset in subsets])
        row_count = round_up(int(ends[-1]), self.residues_per_step // 16)  # few shapes, so that kernels are reused
        residues, owners = np.zeros((row_count, len(self.cache.readout.mean)), np.int8), np.full(row_count, -1)
        states = np.zeros((row_count, STATE_WIDTH), np.float32)
        families = np.array([self.family_indices[domain.superfamily] for domain in domains])
        embeddings = self.centres.numpy()[families]
        for index, (domain, subset, end) in enumerate(zip(domains, subsets, ends, strict=True)):
            sequence, positions = domain.locations[rng.integers(len(domain.locations))]
            rows = slice(end - len(subset), end)
            residues[rows], owners[rows] = self.cache.get_stored(sequence)["embedding"][positions[subset]], index
            if domain.structure_outputs:
                states[rows], embeddings[index] = domain.structure_outputs[0][subset], domain.structure_outputs[1]
        anchors = rng.permutation(states.any(1).nonzero()[0])
        inputs = {"residues": residues, "owners": owners, "anchors": anchors}
        targets = {"families": families, "embeddings": embeddings, "states": states[anchors]}
        return {name: torch.from_numpy(values) for name, values in (inputs | targets).items()}

    def compute_losses(self, step: dict[str, Tensor], device: torch.device) -> Iterator[Tensor]:
        batch = {name: values.to(device, non_blocking=True) for name, values in step.items()}
        families, owners = batch["families"], batch["owners"]
        members = (owners == torch.arange(len(families), device=device).unsqueeze(1)).float()
        shape = len(families), batch["residues"].shape[1]
        gains = functional.dropout(torch.full(shape, QUANTISATION_STEP, device=device), _CHANNEL_DROPOUT)
        residues = batch["residues"] * gains[owners] + _NOISE * torch.randn(shape, device=device)[owners]
        with use_mixed_precision(device):
            states, embeddings = self.model(residues, members)
        cosines = embeddings @ self._device_centres(device).T
        margins = torch.zeros_like(cosines).scatter_(1, families.unsqueeze(1), _MARGIN)
        family_logits = _FAMILY_LOGIT_SCALE * (cosines - margins)
        loss = functional.cross_entropy(family_logits, families, label_smoothing=_LABEL_SMOOTHING)
        loss = loss + _EMBEDDING_LOSS_WEIGHT * (1 - (embeddings * batch["embeddings"]).sum(1)).mean()
        if len(batch["anchors"]):
            # Each residue must select its own structure's state from among other residues' states.
            states, expected = states[batch["anchors"]], batch["states"]
            logits = _STATE_LOGIT_SCALE * states[:_MAX_ANCHORS] @ expected[:_MAX_ANCHORS].T
            loss = loss + functional.cross_entropy(logits, torch.arange(len(logits), device=device))
            loss = loss + _STATE_LOSS_WEIGHT * (1 - (states * expected).sum(1)).mean()
        else:  # no domain in the step has a structure, but Muon needs a gradient for every matrix
            loss = loss + 0 * states.sum()
        yield loss

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the nearest-centre accuracy of `model` on `device`, over validation domains of known superfamilies."""
        known = [domain for domain in self.valid_domains if domain.superfamily in self.family_indices]
        nearest = [(self.centres.numpy() @ self._embed_domain(model, domain, device)[1]).argmax() for domain in known]
        is_correct = np.equal(nearest, [self.family_indices[domain.superfamily] for domain in known])
        return {"nearest_centre": float(is_correct.sum() / max(len(known), 1))}

    def export(self) -> ExportResult:
        model, domains = self.model.eval(), self.valid_domains
        batches = [{"residues": self._build_inputs(domain)} for domain in domains[:4]]
        graph = to_onnx(model, batches, {"residues": {0: "length"}})
        with torch.no_grad():
            outputs = [self._embed_domain(model, domain, torch.device("cpu")) for domain in domains]
        # With the validation domains' close homologs in the library, the fitted thresholds would be too low.
        library = functools.reduce(remove_near_test, self.train_tables, self.library)
        search, scores = calibrate_search(
            _SEARCH, outputs, [domain.superfamily for domain in domains], library, self.threshold
        )
        labelled = [(domain.sequence, domain.superfamily) for domain in domains]
        search = replace(search, homolog_probability=fit_homolog_probability(search, outputs, labelled, self.library))
        settings = {"search": asdict(search), "network": self.library.network}
        return self.cache.add_readout(ExportResult({".onnx": graph}, settings, round_scores(scores)))

    def _compute_centres(self, domains: list[LabelledDomain]) -> tuple[dict[str, int], Tensor]:
        """Return each superfamily's index and unit mean embedding, over `domains` and the reference library."""
        pairs = [(domain.superfamily, domain.structure_outputs[1]) for domain in domains if domain.structure_outputs]
        embeddings = functional.normalize(torch.from_numpy(self.library.packed_embeddings.astype(np.float32))).numpy()
        pairs += zip(map(bytes.decode, self.library.superfamilies), embeddings, strict=True)
        codes, indices = np.unique([code for code, _ in pairs], return_inverse=True)
        sums = np.zeros((len(codes), len(pairs[0][1])), np.float32)
        np.add.at(sums, indices, np.stack([embedding for _, embedding in pairs]))
        return {code: index for index, code in enumerate(codes.tolist())}, functional.normalize(torch.from_numpy(sums))

    def _build_inputs(self, domain: LabelledDomain) -> Floats:
        sequence, positions = domain.locations[0]
        return self.cache.get_stored(sequence)["embedding"][positions] * np.float32(QUANTISATION_STEP)

    def _embed_domain(self, model: nn.Module, domain: LabelledDomain, device: torch.device) -> tuple[Floats, Floats]:
        states, embeddings = model(torch.from_numpy(self._build_inputs(domain)).to(device))
        return states.cpu().numpy(), embeddings[0].cpu().numpy()
