"""The distdom method."""

import numpy as np
from scipy.spatial.distance import cdist

import foldcut
from foldcut.core.features import Features
from foldcut.evaluation.metrics import score_chains
from foldcut.inference.esm.encoder import Encoder

from support.inputs import UBIQUITIN
from support.synthetic_chains import build_multi_domain_chains


def test_supplied_distance_map_determines_the_domains():
    chains, truths = zip(*build_multi_domain_chains()[:6], strict=True)
    maps = [Features(None, cdist(chain.coordinates, chain.coordinates).astype(np.float32)) for chain in chains]
    supplied = [
        foldcut.Chain("c", chain.sequence, features=features) for chain, features in zip(chains, maps, strict=True)
    ]
    segmentations = [result.segmentation for result in foldcut.predict(supplied, "distdom", jobs=1)]
    assert {segmentation.feature_sources["distances"] for segmentation in segmentations} == {"supplied"}
    labels = [segmentation.labels(len(chain)) for segmentation, chain in zip(segmentations, chains, strict=True)]
    assert score_chains(zip(truths, labels, strict=True))["iou"].mean() > 0.76


def test_classification_reuses_the_esm_states(monkeypatch):
    encoded_sequences, encode = [], Encoder.encode

    def record_sequences(self, sequences):
        encoded_sequences.extend(sequences)
        return encode(self, sequences)

    monkeypatch.setattr(Encoder, "encode", record_sequences)
    (result,) = foldcut.predict(UBIQUITIN, "distdom", annotate=True, jobs=1, device="cpu")
    assert encoded_sequences == [UBIQUITIN]
    assert [domain.superfamily for domain in result.domains] == ["3.10.20.90"]
