"""Minimum scores that a bad model would miss, on chains that no model was trained on."""

import gzip

import numpy as np
import pytest

import foldcut
from foldcut.evaluation.metrics import score_chains
from foldcut.inference.cards import SHIPPED_MODEL_DIRECTORY

from support.synthetic_chains import build_multi_domain_chains, load_single_domains

# distdom seldom finds a second boundary, so its IoU is no better than equal parts'. Its domains are more often right.
MIN_SCORES = {"structnet": ("iou", 0.9), "seqnet": ("iou", 0.81), "hybrid": ("iou", 0.84), "distdom": ("correct", 0.55)}


def compute_mean_score(measure, predicted):
    return score_chains(zip((labels for _, labels in build_multi_domain_chains()), predicted, strict=True))[
        measure
    ].mean()


@pytest.mark.parametrize("pieces", [1, 2, 3])
def test_equal_parts_miss_every_minimum_score(pieces):
    equal_parts = [1 + pieces * np.arange(len(chain)) // len(chain) for chain, _ in build_multi_domain_chains()]
    assert all(
        compute_mean_score(measure, equal_parts) < min_score - 0.05 for measure, min_score in MIN_SCORES.values()
    )


@pytest.mark.parametrize("method", MIN_SCORES)
def test_multi_domain_chains(method):
    measure, min_score = MIN_SCORES[method]
    results = foldcut.predict([chain for chain, _ in build_multi_domain_chains()], method, jobs=1)
    assert (
        compute_mean_score(measure, [result.segmentation.labels(len(result.chain)) for result in results]) > min_score
    )


@pytest.mark.parametrize("method", MIN_SCORES)
def test_single_domains_stay_whole(method):
    assert sum(result.n_domains == 1 for result in foldcut.predict(load_single_domains()[:9], method, jobs=1)) >= 8


def test_no_model_was_trained_on_these_entries():
    lists = [
        gzip.decompress(path.read_bytes()).decode().split() for path in SHIPPED_MODEL_DIRECTORY.glob("*.ids.txt.gz")
    ]
    assert len(lists) >= len(MIN_SCORES)
    assert not [id for ids in lists for id in ids if id.startswith(("7cfn", "6zu5"))]
