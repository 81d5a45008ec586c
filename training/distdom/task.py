"""DistDom's training: the 10-residue labels, Adam, and the epoch with the best mean per-target F1."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from foldcut.core.arrays import Floats, Ints
from foldcut.core.chain import Chain
from foldcut.core.features import Features
from foldcut.errors import InputError, SetupError
from foldcut.features.columns import build_features_from_log_odds
from foldcut.features.estimate import FeatureHeads, build_estimated_features
from foldcut.features.supplied import load_supplied_features
from foldcut.inference.cards import load_card
from foldcut.inference.esm.encoder import READOUT_SUFFIX
from foldcut.methods.distdom import MapSettings, build_network_inputs, get_padded_length
from foldcut.methods.pairnet.network import Inputs, pad_and_stack

from ..dataset import Example
from ..esm.cache import READOUT_FILE, EsmCache
from ..loop import ExportResult, TrainingTask, use_mixed_precision
from ..pairnet.task import to_tensors
from ..recipe import DataSplit, Recipe
from ..thresholds import select_best_cutoff
from .augment import build_targets, crop_example, inflate_distances, sample_domain_window, sample_trimmed_positions
from .export import export_distdom
from .heads import Pssm, load_pssms
from .network import DistDomArchitecture, DistDomNetwork, Logits

_CHAINS_PER_STEP = 6
_SORT_GROUP_SIZE = 120  # chains are sorted by length within groups of this size, to keep batch statistics diverse
_REAL_PROFILE_WEIGHT = 2.0
_WINDOW_PROBABILITY, _REAL_MAP_PROBABILITY, _INFLATION_PROBABILITY = 0.3, 0.15, 0.25
_MAX_INFLATION = 4.0  # angstroms
_SAME_DOMAIN_WEIGHT, _MULTI_DOMAIN_WEIGHT = 0.15, 0.05  # relative to the boundary loss
_QUANTISATION_STEP = 0.1  # angstroms; estimated maps are cached as uint8


@dataclass(frozen=True)
class DistDomSettings:
    """Training hyperparameters. The field names are option names, which checkpoints store."""

    chains_a_round: int = 4000
    rate: float = 2e-3
    """The paper's 1e-4 needs more steps than is practical on a CPU."""
    boundary_weight: float = 1.0
    """The paper also tries 10."""
    longest: int = 512
    """The maximum sample length. Longer chains contribute only windows."""
    patience: int | None = None
    """If set, the learning rate is constant, with early stopping after this many epochs, as in the paper."""


class TrainingSample(NamedTuple):
    """One chain of a step, with its augmentation."""

    example: Example
    positions: Ints
    """The residues to use, which may run backwards."""
    real_profile: Features | None
    real_map: bool
    inflation: float
    """The maximum increase of the estimated distances, in angstroms."""


class DistDomTask(TrainingTask[list[TrainingSample]]):
    """Trains DistDom on estimated features, mixed with real profiles and distance maps."""

    def __init__(
        self,
        network: DistDomNetwork,
        cache: EsmCache,
        heads: FeatureHeads,
        chains: DataSplit,
        real_profiles: Mapping[str, Sequence[Features]],
        settings: tuple[DistDomSettings, MapSettings],
    ) -> None:
        self.model = self.network = network
        self.cache, self.heads, self.real_profiles = cache, heads, real_profiles
        self.settings, self.map_settings = settings
        self.patience = self.settings.patience
        self.train, self.valid = chains.train, chains.valid
        has_real_profile = [example.sequence in real_profiles for example in self.train]
        weights = chains.weights * np.where(has_real_profile, _REAL_PROFILE_WEIGHT, 1)
        self.weights = weights / weights.sum()
        self._estimates: dict[str, tuple[Floats, Ints]] = {}

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        """Return the untrained task, with the data that `recipe` names."""
        if not (recipe["map_width"] or recipe["profile_width"]):
            raise SetupError("--map-width and --profile-width cannot both be 0")
        cache, card = EsmCache.from_recipe(recipe), load_card("features", recipe.get_path("model_dir"))
        if card.read(READOUT_SUFFIX) != (cache.directory / READOUT_FILE).read_bytes():
            raise SetupError(f"the features model's ESM-2 readout differs from {cache.directory}'s; see --model-dir")
        chains = DataSplit.from_recipe(recipe, keep=cache.filter_cached)
        pssms = load_pssms(Path(recipe["pssms"])) if recipe["pssms"] else []
        return cls(
            DistDomNetwork(recipe.build_settings(DistDomArchitecture)),
            cache,
            FeatureHeads(card, "cpu"),
            chains,
            _load_real_profiles(chains.train, pssms, recipe.get_path("profiles")),
            (recipe.build_settings(DistDomSettings), recipe.build_settings(MapSettings)),
        )

    def export(self) -> ExportResult:
        """Return the graph, with its thresholds selected on the validation chains."""
        return export_distdom(self.network, self.valid, self.build_batch, self.map_settings)

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        """Return Adam, as in the paper."""
        return [torch.optim.Adam(self.model.parameters(), self.settings.rate, fused=True)]

    def sample_steps(self, rng: np.random.Generator) -> list[list[TrainingSample]]:
        """Return one epoch's steps, sampled with `rng`. Each step holds chains of similar length."""
        indices = rng.choice(len(self.train), self.settings.chains_a_round, p=self.weights).tolist()
        samples = [sample for index in indices if (sample := self._sample_augmentation(self.train[index], rng))]
        if not samples:
            raise SetupError(f"distdom needs training chains, or domains, of at most {self.settings.longest} residues")
        steps: list[list[TrainingSample]] = []
        for start in range(0, len(samples), _SORT_GROUP_SIZE):
            by_length = sorted(samples[start : start + _SORT_GROUP_SIZE], key=lambda sample: len(sample.positions))
            steps += map(list, batched(by_length, _CHAINS_PER_STEP, strict=False))
        return [steps[index] for index in rng.permutation(len(steps))]

    def compute_losses(self, step: list[TrainingSample], device: torch.device) -> Iterator[Tensor]:
        """Yield the paper's cross-entropy plus the gate's two losses, for `step` on `device`."""
        length = get_padded_length(len(step[-1].positions), self.map_settings)
        batch = to_tensors(pad_and_stack([self._build_sample_inputs(sample) for sample in step], length), device)
        domains, boundary, is_known = batch.pop("domains"), batch.pop("boundary").long(), batch.pop("known") > 0
        with use_mixed_precision(device):
            logits = self.network.compute_logits(**batch)
        class_weights = torch.tensor([1.0, self.settings.boundary_weight], device=device)
        loss = nn.functional.cross_entropy(logits.boundary[is_known], boundary[is_known], class_weights)
        yield loss.nan_to_num() + _compute_gate_loss(logits, domains, self.map_settings.patch)

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the paper's F1 and its cut-off for `model` on `device`, before the gate."""
        assert isinstance(model, DistDomNetwork)
        multi = [example for example in self.valid if example.is_multi_domain] or self.valid
        with use_mixed_precision(device):
            curves = [model.predict_ungated(**to_tensors(self.build_batch(example), device))[0] for example in multi]
        cutoff, f1 = select_best_cutoff(multi, curves)
        return {"f1": f1, "cutoff": cutoff}

    def build_batch(self, example: Example) -> Inputs:
        """Return the network's inputs for `example` as at inference: a batch of one, with estimated features."""
        inputs = build_network_inputs(self._estimate_features(example.sequence), self.map_settings)
        return pad_and_stack([inputs], get_padded_length(len(example.sequence), self.map_settings))

    def _sample_augmentation(self, example: Example, rng: np.random.Generator) -> TrainingSample | None:
        length, max_length = len(example.sequence), self.settings.longest
        uses_window = length > max_length or (example.is_multi_domain and rng.random() < _WINDOW_PROBABILITY)
        positions = sample_domain_window(example, max_length, rng) if uses_window else None
        if positions is None and length > max_length:
            return None
        positions = sample_trimmed_positions(length, rng) if positions is None else positions
        profiles = [None, *self.real_profiles.get(example.sequence, ())]
        return TrainingSample(
            example,
            positions[:: rng.choice([1, -1])],
            real_profile=profiles[rng.integers(len(profiles))],
            real_map=rng.random() < _REAL_MAP_PROBABILITY,
            inflation=rng.uniform(0, _MAX_INFLATION) if rng.random() < _INFLATION_PROBABILITY else 0.0,
        )

    def _build_sample_inputs(self, sample: TrainingSample) -> Inputs:
        """Return the inputs and targets of `sample`."""
        cropped, features = (
            crop_example(sample.example, sample.positions),
            self._estimate_features(sample.example.sequence),
        )
        if sample.real_profile:
            features = sample.real_profile.fill_missing(features)
        distances = np.asarray(features.distances)[sample.positions][:, sample.positions]
        if sample.real_map and cropped.coordinates is not None:
            distances = cdist(cropped.coordinates, cropped.coordinates)
        elif sample.inflation:
            distances = inflate_distances(distances, sample.inflation)
        profile = np.asarray(features.profile)[sample.positions]
        return {**build_network_inputs(Features(profile, distances), self.map_settings), **build_targets(cropped)}

    def _estimate_features(self, sequence: str) -> Features:
        if sequence not in self._estimates:
            log_odds, distances = self.heads.run(sequence, self.cache.get_encoding(sequence))
            # Rounding up keeps each pair on its own side of the threshold.
            self._estimates[sequence] = log_odds, np.ceil(distances / _QUANTISATION_STEP).astype(np.uint8)
        log_odds, quantised = self._estimates[sequence]
        return build_estimated_features(sequence, log_odds, quantised / np.float32(1 / _QUANTISATION_STEP))


def _compute_gate_loss(logits: Logits, domains: Tensor, patch: int) -> Tensor | float:
    """Return the gate's weighted losses. `domains` holds labels (B x L), with 0 outside every domain."""
    if logits.same_domain is None or logits.multi_domain is None:
        return 0.0
    centres = domains[:, patch // 2 :: patch]  # B x P
    is_same = centres[:, :, None] == centres[:, None, :]  # B x P x P
    mask = (centres[:, :, None] * centres[:, None, :] > 0).float()
    entropy = nn.functional.binary_cross_entropy_with_logits
    same_domain = entropy(logits.same_domain, is_same.float(), mask, reduction="sum") / mask.sum().clamp(min=1)
    multi_domain = entropy(logits.multi_domain, (domains.amax(1) > 1).float())
    return _SAME_DOMAIN_WEIGHT * same_domain + _MULTI_DOMAIN_WEIGHT * multi_domain


def _load_real_profiles(
    train: Sequence[Example], pssms: Sequence[Pssm], directory: Path | None
) -> dict[str, list[Features]]:
    """Return real profiles by sequence, since one id may have different sequences in different tables."""
    log_odds = dict(pssms)
    profiles: dict[str, list[Features]] = defaultdict(list)
    for example in train:
        if example.sequence in log_odds:
            derived = build_features_from_log_odds(example.sequence, log_odds[example.sequence], "pssm")
            profiles[example.sequence] += [derived, Features(derived.profile, None, {"pssm": "pssm"})]
        try:
            supplied = load_supplied_features(Chain(example.id, example.sequence), b"", directory)
        except InputError as error:
            raise SetupError(str(error)) from None
        if supplied.sources:
            profiles[example.sequence].append(supplied)
    return dict(profiles)
