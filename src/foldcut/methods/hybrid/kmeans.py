"""K-means for a few clusters of 3D points, vectorised over all initialisations."""

import functools

import numpy as np

from foldcut.core.arrays import Floats, Ints

_RANDOM_START_COUNT = 4
_MAX_ITERATIONS = 40


@functools.cache
def _build_seed_fractions(k: int) -> Floats:
    """Return starts x k seed positions, as fractions of the chain: evenly spaced for the first start, then random."""
    random_fractions = (np.arange(k) + np.random.default_rng(k).random((_RANDOM_START_COUNT, k))) / k
    return np.vstack([(np.arange(k) + 0.5) / k, random_fractions])


def run_kmeans(points: Floats, k: int) -> Ints:
    """Return the cluster index of each of `points` (N x 3), with the `k` clusters sorted by descending size.

    The seeds are chosen by index, so the result is invariant to rotation.
    """
    homogeneous = np.column_stack([points, np.ones(len(points))])  # so that one product gives sums and counts
    columns = np.ascontiguousarray(homogeneous.T)
    centres = homogeneous[(_build_seed_fractions(k).ravel() * len(points)).astype(int)]
    previous_members = b""
    for _ in range(_MAX_ITERATIONS):
        # The nearest centre c has the largest c.x - |c|^2 / 2.
        centres[:, 3] = 0
        centres[:, 3] = -0.5 * np.einsum("ij,ij->i", centres, centres)
        similarities = (centres @ columns).reshape(-1, k, len(points))  # starts x k x points
        max_similarities = similarities.max(1, keepdims=True)
        members = similarities == max_similarities
        if members.tobytes() == previous_members:
            break
        previous_members = members.tobytes()
        sums = members.reshape(-1, len(points)) @ homogeneous
        centres = sums / np.maximum(sums[:, 3:], 1)
    best_members = members[max_similarities.sum((1, 2)).argmax()]  # k x points
    size_order = np.argsort(-best_members.sum(1), kind="stable")
    return np.asarray(best_members[size_order].argmax(0))
