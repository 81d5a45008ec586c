"""Trains the two heads that estimate DistDom's inputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from foldcut.core.arrays import Floats
from foldcut.errors import SetupError
from foldcut.features.estimate import FAR_DISTANCE, build_profile_head_input
from foldcut.inference.cards import load_card
from foldcut.io.tsv import read_rows

from ..dataset import Example, compute_sampling_weights, get_array_path, split_by_chain
from ..esm.cache import QUANTISATION_STEP, EsmCache
from ..export import round_scores, to_onnx
from ..loop import ExportResult, TrainingTask, use_mixed_precision
from ..optimiser import build_muon_and_adamw
from ..recipe import DataSplit, Recipe
from .head_networks import HeadsNetwork

_CROP_LENGTH = 256
_PSSMS_PER_STEP = 4
_NEAR_DISTANCE, _NEAR_WEIGHT = 12.0, 3.0  # DistDom keeps only near pairs, so false negatives cost more
_MIN_SEQUENCE_SEPARATION = 6  # for a pair to count in the score
_PROFILE_SUFFIX = ".profile.onnx"

Pssm = tuple[str, Floats]
"""A sequence, and its real log-odds."""
Step = tuple[Example, int, list[Pssm]]
"""A structure, where its crop starts, and some PSSMs."""


class HeadsTask(TrainingTask[Step]):
    """Trains the distance head on structures, and the profile head on PSSMs unless an exported one is reused."""

    def __init__(
        self, cache: EsmCache, chains: DataSplit, pssms: Sequence[Pssm], frozen_profile_head: bytes | None, steps: int
    ) -> None:
        self.model = self.heads = HeadsNetwork(len(cache.readout.mean), cache.readout.mixes.shape[1])
        self.cache, self.train, self.valid, self.steps_per_epoch = cache, chains.train, chains.valid, steps
        valid_count = max(len(pssms) // 20, 1)
        self.valid_pssms, self.pssms = pssms[:valid_count], pssms[valid_count:] or pssms
        self.frozen_profile_head = frozen_profile_head
        self.heads.profile.requires_grad_(frozen_profile_head is None)

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        """Return the untrained task, with the data that `recipe` names."""
        cache = EsmCache.from_recipe(recipe)
        table, model_directory = recipe.get_path("pssms"), recipe.get_path("profile_from")
        if (table is None) == (model_directory is None):
            raise SetupError("give either --pssms, to train the profile head, or --profile-from, to keep one")
        pssms = [pssm for pssm in load_pssms(table) if pssm[0] in cache] if table else []
        if table and not pssms:
            raise SetupError(f"{cache.directory} holds no sequence of {table}; add them with `foldcut-train esm`")
        chains = DataSplit.from_recipe(recipe, keep=cache.filter_cached, need_coordinates=True)
        frozen_profile_head = _load_profile_head(model_directory, cache) if model_directory else None
        return cls(cache, chains, pssms, frozen_profile_head, recipe["chains_a_round"])

    def export(self) -> ExportResult:
        """Return a graph for each head, and the ESM-2 readout that they were trained on."""
        sequences = [example.sequence for example in self.valid[:8]]
        residues = [{"residues": self._build_profile_input(sequence)} for sequence in sequences]
        pairs = [{"pairs": self.cache.get_encoding(sequence)["pairs"][None]} for sequence in sequences]
        profile = self.frozen_profile_head or to_onnx(self.heads.profile, residues, {"residues": {0: "length"}})
        distances = to_onnx(self.heads.distances, pairs, {"pairs": {2: "length", 3: "length"}})
        with torch.no_grad():
            scores = self.validate(self.model.eval(), torch.device("cpu"))
        files = {_PROFILE_SUFFIX: profile, ".distances.onnx": distances}
        return self.cache.add_readout(ExportResult(files, {}, round_scores(scores)))

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        """Return Muon and AdamW, as for the pair networks."""
        return build_muon_and_adamw(self.model, 3e-3, 0.05)

    def sample_steps(self, rng: np.random.Generator) -> list[Step]:
        """Return one epoch's steps, sampled with `rng`: one crop of one structure each."""
        steps = []
        for index in rng.choice(len(self.train), self.steps_per_epoch, p=compute_sampling_weights(self.train)).tolist():
            start = rng.integers(max(len(self.train[index].sequence) - _CROP_LENGTH, 0) + 1)
            pssms = [
                self.pssms[int(rng.integers(len(self.pssms)))] for _ in range(_PSSMS_PER_STEP if self.pssms else 0)
            ]
            steps.append((self.train[index], int(start), pssms))
        return steps

    def compute_losses(self, step: Step, device: torch.device) -> Iterator[Tensor]:
        """Yield each head's loss for `step` on `device`. Overestimating a pair beyond FAR_DISTANCE costs nothing."""
        example, start, pssms = step
        with use_mixed_precision(device):
            predicted, true = self._compute_distances(self.heads, example, slice(start, start + _CROP_LENGTH), device)
        errors = torch.where(true >= FAR_DISTANCE, (FAR_DISTANCE - predicted).relu(), (predicted - true).abs())
        yield (errors * torch.where(true < _NEAR_DISTANCE, _NEAR_WEIGHT, 1)).mean() / 4
        if pssms:
            yield nn.functional.mse_loss(*self._compute_log_odds(self.heads, pssms, device)) / 4

    def validate(self, model: nn.Module, device: torch.device) -> dict[str, float]:
        """Return the F1 of the near pairs and the correlation of the log-odds that `model` predicts on `device`."""
        assert isinstance(model, HeadsNetwork)
        true_positive_count = denominator = 0
        for example in self.valid:
            predicted, true = self._compute_distances(model, example, slice(None), device)
            is_scored = torch.ones_like(true).triu(_MIN_SEQUENCE_SEPARATION) > 0
            is_predicted, is_near = is_scored & (predicted <= _NEAR_DISTANCE), is_scored & (true <= _NEAR_DISTANCE)
            true_positive_count += int((is_predicted & is_near).sum())
            denominator += int(is_predicted.sum() + is_near.sum())
        scores = {"near_pair_f1": 2 * true_positive_count / max(denominator, 1)}
        if self.valid_pssms:
            log_odds = torch.stack(self._compute_log_odds(model, self.valid_pssms, device)).flatten(1)  # 2 x values
            scores["log_odds_correlation"] = float(log_odds.corrcoef()[0, 1])
        return scores

    def _compute_distances(
        self, heads: HeadsNetwork, example: Example, crop: slice, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        points = np.asarray(example.coordinates)[crop]
        pairs = self.cache.get_stored(example.sequence)["pairs"][None, :, crop, crop] * np.float32(QUANTISATION_STEP)
        predicted = heads.distances(torch.from_numpy(pairs).to(device))[0]
        return predicted, torch.from_numpy(cdist(points, points)).float().to(device)

    def _build_profile_input(self, sequence: str) -> Floats:
        return build_profile_head_input(sequence, self.cache.get_encoding(sequence)["embedding"])

    def _compute_log_odds(
        self, heads: HeadsNetwork, pssms: Sequence[Pssm], device: torch.device
    ) -> tuple[Tensor, Tensor]:
        rows = [self._build_profile_input(sequence) for sequence, _ in pssms]
        true = torch.from_numpy(np.concatenate([log_odds for _, log_odds in pssms])).to(device)
        return heads.profile(torch.from_numpy(np.concatenate(rows)).to(device)), true


def load_pssms(table: Path) -> list[Pssm]:
    """Return the sequences of `table` with their real log-odds, except those marked `near_test`."""
    rows = list(read_rows(table, ("sequence",)))
    log_odds = split_by_chain(get_array_path(table, ""), [row["sequence"] for row in rows])
    paired = zip(rows, log_odds, strict=True)
    return [(row["sequence"], values) for row, values in paired if row.get("near_test", "0") == "0"]


def _load_profile_head(directory: Path, cache: EsmCache) -> bytes:
    """Return the exported profile head. It reads only the embedding, so it suits any readout of its checkpoint."""
    card = load_card("features", directory)
    if card.settings["esm"] != cache.readout.checkpoint.repository:
        raise SetupError(f"the profile head in {directory} is for {card.settings['esm']}, and {cache.directory} is not")
    return card.read(_PROFILE_SUFFIX)
