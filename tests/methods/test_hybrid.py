"""The hybrid method's deviations from its paper."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import foldcut
from foldcut.evaluation.metrics import score_chains
from foldcut.methods.hybrid.features import KMeansPartitions
from foldcut.methods.hybrid.model import (
    HybridSettings,
    compute_first_stage_features,
    compute_second_stage_features,
    count_domains_above_two,
    select_count_by_modularity,
)

from support.inputs import build_polyubiquitin
from support.synthetic_chains import build_multi_domain_chains, fuse_domains, load_single_domains

WITH_CONTACTS = HybridSettings(contact_features=True)


def build_partitions(coordinates):
    return KMeansPartitions(coordinates, WITH_CONTACTS.majority_window)


def test_contact_features_match_a_direct_count():
    points = build_multi_domain_chains()[1][0].coordinates
    partitions = build_partitions(points)
    rows, columns = np.nonzero(cdist(points, points) < 8)
    separations, labels = np.abs(rows - columns), partitions.get_labels(3)
    assert partitions.compute_interface_fraction(3) == pytest.approx(
        (labels[rows] != labels[columns])[separations > 0].mean(), abs=1e-3
    )
    assert partitions.contact_order == pytest.approx(np.sqrt((separations**2).mean()) + 1, rel=1e-3)
    assert partitions.compute_long_range_contacts() == pytest.approx(
        (separations > 4).sum() / len(points) + 0.3, rel=1e-3
    )


def test_features_without_contacts_are_the_papers_nine_and_fifteen():
    partitions = build_partitions(build_multi_domain_chains()[0][0].coordinates)
    for compute_features, count in ((compute_first_stage_features, 9), (compute_second_stage_features, 15)):
        assert np.array_equal(
            compute_features(partitions, HybridSettings()), compute_features(partitions, WITH_CONTACTS)[:count]
        )


@pytest.mark.parametrize("step", [0.0, 3.8, 30.0])
def test_features_are_positive_for_collinear_points(step):
    partitions = build_partitions(np.arange(60)[:, None] * [step, 0, 0])
    for compute_features in (compute_first_stage_features, compute_second_stage_features):
        assert np.isfinite(np.log(compute_features(partitions, WITH_CONTACTS))).all()


def test_four_domains_are_detected():
    rng, domains = np.random.default_rng(0), sorted(load_single_domains()[:9], key=len)[-4:]
    chains = [fuse_domains([domains[index] for index in rng.permutation(4)], rng)[0] for _ in range(8)]
    assert sum(result.n_domains == 4 for result in foldcut.predict(chains, "hybrid", jobs=1)) >= 3


def test_recount_increases_k_while_a_part_is_multi_domain():
    partitions = build_partitions(build_polyubiquitin(6)[0].coordinates)
    settings = HybridSettings(modularity_penalty=9, recount_margin=0.5)
    assert select_count_by_modularity(partitions, settings) == 3

    def vote_by_size(features):
        return np.full(9, float(features[2] > 120))

    assert count_domains_above_two(partitions, vote_by_size, settings) == 6
    assert count_domains_above_two(partitions, vote_by_size, replace(settings, recount_margin=None)) == 3


def test_chain_above_the_svm_length_limit_is_multi_domain():
    (result,) = foldcut.predict(build_polyubiquitin(70)[0], "hybrid")
    assert result.n_domains > 2
    assert result.confidence < 0.5


def test_confidence_approximates_the_iou_and_is_not_the_vote_fraction():
    chains, truths = zip(*build_multi_domain_chains(), strict=True)
    results = foldcut.predict(chains, "hybrid", jobs=1)
    labels = [result.segmentation.labels(len(result.chain)) for result in results]
    mean_iou = score_chains(zip(truths, labels, strict=True))["iou"].mean()
    confidences = [result.confidence for result in results]
    assert np.mean(confidences) == pytest.approx(mean_iou, abs=0.1)
    assert max(confidences) < 0.99
