"""Trains the network that embeds a domain's structure."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np
from Bio.Align import substitution_matrices

from foldcut.annotate.superfamily.classifier import FAST_GRAPH_SUFFIX
from foldcut.annotate.superfamily.geometry import RESIDUE_ALPHABET, UNKNOWN_RESIDUE, build_domain_graph, encode_residues
from foldcut.annotate.superfamily.library import LIBRARY_SUFFIX
from foldcut.annotate.superfamily.search import SearchSettings
from foldcut.core.arrays import Floats, Ints
from foldcut.inference.sessions import open_session

from ..dataset import Example
from ..export import round_scores, to_onnx
from ..loop import ExportResult
from ..recipe import DataSplit, Recipe
from .calibration import calibrate_search
from .fast_graph import build_fast_graph
from .homolog_pairs import load_homologs
from .library import build_library, select_cluster_representatives
from .network import StructureEmbedder
from .task import Arrays, EmbeddingTask

_BLOSUM = np.array(substitution_matrices.load("BLOSUM62").select(RESIDUE_ALPHABET))  # type: ignore[no-untyped-call]
_SUBSTITUTION_WEIGHTS = np.exp2(_BLOSUM / 2) * (1 - np.eye(len(RESIDUE_ALPHABET)))
_SUBSTITUTION_CDF = (_SUBSTITUTION_WEIGHTS / _SUBSTITUTION_WEIGHTS.sum(1, keepdims=True)).cumsum(1)
_MASKED_SEQUENCE_FRACTION = 0.06


class StructureNamerTask(EmbeddingTask):
    """Augments domain domain with smooth deformation, coordinate noise and mutations, to prevent overfitting."""

    @classmethod
    def build(cls, recipe: Recipe) -> Self:
        split = DataSplit.from_recipe(recipe, need_coordinates=True, keep_near_test=True)
        homologs = load_homologs(Path(recipe["relatives"]), split.train)
        pair_count = recipe["chains_a_round"] // 2
        return cls(StructureEmbedder(), split.train, split.valid, homologs, pair_count, recipe["rate"] or 3e-3)

    def build_inputs(self, domain: Example, positions: Ints, rng: np.random.Generator | None) -> Arrays:
        residue_codes, coordinates = (
            encode_residues(domain.sequence)[positions],
            np.asarray(domain.coordinates)[positions],
        )
        if rng is not None:
            residue_codes = _mutate_residues(residue_codes, rng)
            waves = np.sin(coordinates @ rng.normal(0, 0.1, (3, 4)) + rng.uniform(0, 2 * np.pi, 4))
            coordinates = coordinates + waves @ rng.normal(0, rng.uniform(0, 1.0), (4, 3))
            coordinates = coordinates + rng.normal(0, rng.uniform(0, 0.3), coordinates.shape)
        return build_domain_graph(residue_codes, coordinates)._asdict()

    def export(self) -> ExportResult:
        """Return the network, a reference library of the training domains, and calibrated search settings."""
        embedder = self.embedding.embedder.eval()
        batches = [self.build_inputs(domain, np.arange(len(domain.sequence)), None) for domain in self.valid[:4]]
        graph = to_onnx(embedder, batches, {name: {0: "length"} for name in batches[0]})
        session = open_session(graph, "cpu")

        def embed(domain: Example) -> tuple[Floats, Floats]:
            states, embeddings = session.run(None, self.build_inputs(domain, np.arange(len(domain.sequence)), None))
            return states, embeddings[0]

        library = build_library(select_cluster_representatives(self.train), embed, hashlib.sha256(graph).hexdigest())
        expected = [domain.superfamilies for domain in self.valid]
        search, scores = calibrate_search(SearchSettings(), [embed(domain) for domain in self.valid], expected, library)
        files = {".onnx": graph, FAST_GRAPH_SUFFIX: build_fast_graph(graph), LIBRARY_SUFFIX: library.to_bytes()}
        return ExportResult(files, {"search": asdict(search)}, round_scores(scores))


def _mutate_residues(residue_codes: Ints, rng: np.random.Generator) -> Ints:
    """Return `residue_codes` with random BLOSUM62 substitutions and masked residues."""
    if rng.random() < _MASKED_SEQUENCE_FRACTION:
        return np.full_like(residue_codes, UNKNOWN_RESIDUE)
    samples = rng.random((3, len(residue_codes)))
    substitutes = (samples[0, :, None] > _SUBSTITUTION_CDF[residue_codes % len(RESIDUE_ALPHABET)]).sum(1)
    residue_codes = np.where(samples[1] < rng.uniform(0, 0.5), substitutes, residue_codes)
    return np.where(samples[2] < rng.uniform(0, 0.3), UNKNOWN_RESIDUE, residue_codes)
