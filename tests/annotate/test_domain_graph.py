"""The input graph of the structure network."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from foldcut.annotate.superfamily.geometry import NEIGHBOUR_COUNT, build_domain_graph


@pytest.mark.parametrize("length", [22, 127, 128, 129, 1022, 1500])
def test_neighbours_are_the_nearest_residues_outside_the_local_window(length):
    coordinates = np.random.default_rng(length).normal(0, 2.2, (length, 3)).cumsum(0)
    distances = cdist(coordinates, coordinates)
    distances[np.abs(np.subtract.outer(np.arange(length), np.arange(length))) < 3] = np.inf

    neighbours = build_domain_graph(np.zeros(length, np.int64), coordinates).neighbours

    assert all(len(set(row)) == NEIGHBOUR_COUNT for row in neighbours.tolist())
    expected = np.sort(distances, axis=1)[:, :NEIGHBOUR_COUNT]
    assert np.take_along_axis(distances, neighbours, axis=1) == pytest.approx(expected, abs=0.01)
