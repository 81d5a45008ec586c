"""The hybrid method's SVM features, computed on K-means partitions of a chain."""

import functools

import numpy as np

from foldcut.core.arrays import Bools, Floats, Ints, find_pairs_within

from .kmeans import run_kmeans

_CONTACT_DISTANCE = 8.0  # angstroms; also the radius of the ball that a node fills
_BALL_VOLUME = 4 / 3 * np.pi * _CONTACT_DISTANCE**3
_MAX_POINTS = 1500  # a longer chain is subsampled for its volumes and contacts
_FILTER_PASSES = 2
_HELIX_TURN_LENGTH = 4
_LONG_RANGE_PSEUDOCOUNT = 0.3  # added because an isolated helix has none, and the SVMs take logarithms
_INTERFACE_EXPONENT = 0.43  # an interface grows as the product of its sides' sizes to this power, as in PDP


class KMeansPartitions:
    """The K-means partitions of a chain's C-alphas (the paper's nodes), computed lazily and cached by k."""

    def __init__(self, coordinates: Floats, majority_window: int) -> None:
        self.coordinates = coordinates - coordinates.mean(0, dtype=np.float64)  # L x 3
        self._step = -(-len(coordinates) // _MAX_POINTS)
        subsampled = self.coordinates[:: self._step].astype(np.float32)
        self._contact_map = find_pairs_within(subsampled, subsampled, _CONTACT_DISTANCE).astype(
            np.float32
        )  # the diagonal is 1
        self._window_weights = _build_window_weights(majority_window)
        self._clusters: dict[int, Ints] = {1: np.zeros(len(coordinates), np.int64)}
        self._labels = dict(self._clusters)
        self._contacts: dict[int, Floats] = {}

    def get_clusters(self, k: int) -> Ints:
        """Return each node's index among `k` K-means clusters, sorted by descending size."""
        if k not in self._clusters:
            self._clusters[k] = run_kmeans(self.coordinates, k)
        return self._clusters[k]

    def get_labels(self, k: int) -> Ints:
        """Return the `k` clusters after a majority filter along the chain, which may empty one. Not in the paper."""
        if k not in self._labels:
            labels, offset = self.get_clusters(k), len(self._window_weights) // 2
            for _ in range(_FILTER_PASSES):
                votes = np.array([np.convolve(labels == label, self._window_weights) for label in range(k)])
                labels = votes[:, offset : offset + len(labels)].argmax(0)
            self._labels[k] = labels
        return self._labels[k]

    def compute_shape_features(self, *cluster_counts: int) -> Floats:
        """Return the paper's features: each cluster's density, dispersion and size, for each of `cluster_counts`."""
        members = np.concatenate([_to_one_hot(self.get_clusters(k), k) for k in cluster_counts])  # clusters x L
        sizes = np.maximum(members.sum(1), 1)
        centres = members @ self.coordinates / sizes[:, None]  # clusters x 3
        # The three PCA variances sum to the mean squared distance from the centre.
        mean_squares = members @ np.einsum("ij,ij->i", self.coordinates, self.coordinates) / sizes
        dispersion = np.maximum(mean_squares - (centres**2).sum(1), 1)
        # The volume is that of the union of balls around the nodes: each adds 1 / (nodes inside its ball).
        subsampled = members[:, :: self._step].astype(np.float32)
        neighbour_counts = np.maximum(subsampled @ self._contact_map, 1)  # clusters x subsampled nodes
        ball_counts = np.maximum((subsampled / neighbour_counts).sum(1), 1)
        density = sizes / (ball_counts * _BALL_VOLUME)
        return np.column_stack([density, dispersion, sizes]).astype(np.float32).ravel()

    def compute_contact_features(self, k: int) -> list[float]:
        """Return the interface, segment count, minimum packing and minimum size of `k` parts. Not in the paper."""
        labels, contacts = self.get_labels(k), self._count_contacts(k)
        sizes = np.bincount(labels, minlength=k) + 1.0  # ones are added, since the SVMs take logarithms
        segment_count = np.count_nonzero(labels[1:] != labels[:-1]) + 1
        min_packing = ((contacts.diagonal() + 1) / sizes).min()
        features = [self.compute_interface_fraction(k), float(segment_count), float(min_packing), float(sizes.min())]
        if k > 2:  # two parts of one domain have a much larger interface than the others
            interfaces = (contacts + 1) / np.outer(sizes, sizes) ** _INTERFACE_EXPONENT  # k x k
            np.fill_diagonal(interfaces, 0)
            features.append(float(interfaces.max()))
        return features

    @functools.cached_property
    def contact_order(self) -> float:
        """The root mean square sequence separation of the nodes in contact. Not in the paper."""
        indices = np.arange(len(self._contact_map), dtype=np.float32) - len(self._contact_map) // 2
        powers = np.array([np.ones_like(indices), indices])  # 2 x subsampled nodes
        neighbour_counts, neighbour_index_sums = (powers @ self._contact_map).astype(np.float64)
        # Over the pairs in contact, (i - j)^2 sums to twice the sum of i^2 - ij.
        squares = 2 * (neighbour_counts * indices - neighbour_index_sums) @ indices
        return float(self._step * np.sqrt(squares / neighbour_counts.sum()) + 1)

    def compute_long_range_contacts(self) -> float:
        """Return the mean number of contacts per node beyond one helix turn. Not in the paper."""
        short_range = sum(
            float(self._contact_map.diagonal(offset).sum()) for offset in range(1, _HELIX_TURN_LENGTH + 1)
        )
        long_range = float(self._contact_map.sum()) - 2 * short_range - len(self._contact_map)
        return self._step * long_range / len(self._contact_map) + _LONG_RANGE_PSEUDOCOUNT

    def _count_contacts(self, k: int) -> Floats:
        """Return the number of ordered node pairs in contact for each pair of parts (k x k)."""
        if k not in self._contacts:
            members = _to_one_hot(self.get_labels(k)[:: self._step], k).astype(np.float32)  # k x subsampled nodes
            self_contacts = np.diag(members.sum(1))
            self._contacts[k] = (members @ self._contact_map @ members.T - self_contacts) * self._step**2
        return self._contacts[k]

    def compute_interface_fraction(self, k: int) -> float:
        """Return the fraction of contacts between different parts, of `k`. A pseudocount keeps it above 0."""
        contacts = self._count_contacts(k)
        total = float(contacts.sum())
        return (total - float(contacts.trace()) + 2) / (total + 2)

    def compute_separation(self, k: int) -> float:
        """Return the paper's modularity of `k` clusters: the mean between-cluster over the within-cluster distance."""
        labels = self.get_clusters(k)
        members = _to_one_hot(labels, k)
        centres = members @ self.coordinates / np.maximum(members.sum(1), 1)[:, None]  # k x 3
        between = np.linalg.norm(centres, axis=1).mean()
        inside = np.linalg.norm(self.coordinates - centres[labels], axis=1).mean()
        return float(between / inside)


def _to_one_hot(labels: Ints, k: int) -> Bools:
    return np.asarray(labels == np.arange(k)[:, None])


@functools.cache
def _build_window_weights(window: int) -> Floats:
    # A triangular window avoids ties, which would make labels alternate where two labels meet.
    return np.minimum(np.arange(1, window + 1), np.arange(window, 0, -1)) + 0.01
