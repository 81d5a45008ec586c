"""DistDom's augmentation, targets and gate."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from foldcut.core.arrays import find_true_runs
from foldcut.core.chopping import parse_chopping
from foldcut_training.dataset import Example
from foldcut_training.distdom.augment import build_targets, crop_example, sample_domain_window
from foldcut_training.distdom.export import select_gate_threshold
from foldcut_training.distdom.network import DistDomArchitecture, DistDomNetwork


def build_example(chopping, length, ignored=""):
    labels = parse_chopping(chopping, length)
    return Example("chain", "A" * length, labels, "cluster", ignored=parse_chopping(ignored, length) > 0)


def test_window_has_whole_domains_and_unlabelled_fragments():
    example, rng = build_example("11-90_301-360,91-200,211-300,361-480", 500), np.random.default_rng(0)
    windows = [window for _ in range(100) if (window := sample_domain_window(example, 400, rng)) is not None]
    crops = [crop_example(example, window) for window in windows]
    assert {crop.labels.max() for crop in crops} == {1, 2, 3}
    assert max(map(len, windows)) <= 400
    assert min(np.bincount(crop.labels)[1:].min() for crop in crops) >= 0.75 * 90


def test_boundary_target_is_masked_in_a_gap_with_ignored_residues():
    targets = build_targets(build_example("1-100,161-260,271-370", 370, ignored="111-140"))
    assert find_true_runs(targets["known"] == 0) == [(100, 160)]
    assert find_true_runs(targets["boundary"] * targets["known"] > 0) == [(260, 270)]


def test_gate_threshold_is_independent_of_the_class_balance():
    single, multi = norm.ppf(np.arange(1, 200) / 200) - 1, norm.ppf(np.arange(1, 200) / 200) + 1
    thresholds = [
        select_gate_threshold(np.concatenate([single, *[multi] * copies]), np.arange(199 * (1 + copies)) >= 199)
        for copies in (1, 5)
    ]
    assert thresholds[0] == thresholds[1] == pytest.approx(np.log(1.5) / 2, abs=0.1)


def test_gate_scales_the_curve_by_zero_or_one():
    torch.manual_seed(0)
    network = DistDomNetwork(DistDomArchitecture(2, 2, patch=4, gate=True)).eval()
    inputs = torch.rand(1, 64, 73), torch.rand(1, 1, 64, 64), torch.ones(1, 64)
    with torch.no_grad():
        logits = network.compute_logits(*inputs)
        for offset, scale in ((-2, 1), (2, 0)):
            network.gate.threshold = float(logits.multi_domain) + offset
            assert torch.allclose(network(*inputs), scale * logits.boundary.softmax(2)[:, :, 1], atol=1e-5)
