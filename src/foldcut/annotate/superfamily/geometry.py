"""Builds the structure network's input graph, which is invariant to rotation and translation."""

from typing import NamedTuple

import numpy as np

from foldcut.core.arrays import Floats, Ints, compute_squared_distances

NEIGHBOUR_COUNT = 16
RESIDUE_ALPHABET = "ACDEFGHIKLMNPQRSTVWY"
UNKNOWN_RESIDUE = len(RESIDUE_ALPHABET)

_LOCAL_OFFSETS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
_MIN_SEQUENCE_SEPARATION = 3  # closer residues are already in the `local` features
_MAX_DISTANCE = 24.0  # angstroms
_CODES = np.full(256, UNKNOWN_RESIDUE)
_CODES[list(RESIDUE_ALPHABET.encode())] = range(len(RESIDUE_ALPHABET))


class DomainGraph(NamedTuple):
    """The network's inputs, by name, for a domain of L residues."""

    letters: Ints
    """L residue codes."""
    local: Floats
    """L x 24: the coordinates of the adjacent residues in each residue's local frame."""
    neighbours: Ints
    """L x 16: the indices of the nearest residues in space."""
    edges: Floats
    """L x 16 x 14: each neighbour's distance (1), sequence offset (1), direction (3) and orientation (9)."""


def encode_residues(sequence: str) -> Ints:
    """Return the residue codes of `sequence`. A placeholder homopolymer, such as poly-glycine, is all unknown."""
    codes = _CODES[np.frombuffer(sequence.encode(), np.uint8)]
    return codes if codes.min() < codes.max() else np.full_like(codes, UNKNOWN_RESIDUE)


def build_domain_graph(residue_codes: Ints, coordinates: Floats) -> DomainGraph:
    """Return the graph of a domain from its `residue_codes` (L >= 3) and C-alpha `coordinates` (L x 3, angstroms)."""
    coordinates = coordinates.astype(np.float32)
    length = len(coordinates)
    positions = np.arange(length)
    frames = _compute_frames(coordinates)

    adjacent = coordinates.take(positions[:, None] + _LOCAL_OFFSETS, axis=0, mode="clip")
    local = ((adjacent - coordinates[:, None]) @ frames).clip(-_MAX_DISTANCE / 2, _MAX_DISTANCE / 2)

    neighbours = _find_neighbours(coordinates)

    # Each component is one contiguous plane, since NumPy is slow on a last axis of three.
    poses = np.concatenate([coordinates[:, None], frames.transpose(0, 2, 1)], axis=1).reshape(length, 12)
    vectors = poses.T.take(neighbours, axis=1).reshape(4, 3, length, NEIGHBOUR_COUNT)
    vectors[0] -= coordinates.T[:, :, None]
    planes = np.empty((14, length, NEIGHBOUR_COUNT), np.float32)
    rotated = planes[2:].reshape(vectors.shape)  # the neighbour's position and its three axes, in the local frame
    np.einsum("vxlk,xylk->vylk", vectors, frames.transpose(1, 2, 0)[..., None].repeat(NEIGHBOUR_COUNT, 3), out=rotated)
    distances = np.sqrt(np.square(rotated[0]).sum(0) + 1e-6)
    rotated[0] /= distances
    planes[0], planes[1] = np.minimum(distances, _MAX_DISTANCE), neighbours - positions[:, None]
    edges = np.ascontiguousarray(planes.transpose(1, 2, 0))
    return DomainGraph(residue_codes, local.reshape(length, -1) / 4, neighbours, edges)


def _find_neighbours(coordinates: Floats) -> Ints:
    """Return each residue's nearest residues (L x 16) by float32 `coordinates`, repeated if there are too few."""
    squared_distances = compute_squared_distances(coordinates, coordinates)
    for offset in range(_MIN_SEQUENCE_SEPARATION):
        np.fill_diagonal(squared_distances[offset:], np.inf)
        np.fill_diagonal(squared_distances[:, offset:], np.inf)
    # Sorting values is several times faster than selecting indices. Positive floats sort as their bits do, so each
    # key is a distance with its column index in place of the lowest bits.
    keys, index_mask = squared_distances.view(np.int32), 2 ** len(coordinates).bit_length() - 1
    keys &= ~index_mask
    keys |= np.arange(len(coordinates), dtype=np.int32)
    keys.sort(axis=1)
    return np.asarray(keys.take(np.arange(NEIGHBOUR_COUNT), axis=1, mode="wrap") & index_mask, np.int64)


def _compute_frames(coordinates: Floats) -> Floats:
    """Return each residue's local frame (L x 3 x 3), with the tangent, normal and binormal as columns."""
    bonds = _normalise_rows(np.diff(coordinates, axis=0))
    tangent = _normalise_rows(bonds[:-1] + bonds[1:])
    normal = _normalise_rows(bonds[:-1] - bonds[1:])
    binormal = tangent[:, [1, 2, 0]] * normal[:, [2, 0, 1]] - tangent[:, [2, 0, 1]] * normal[:, [1, 2, 0]]
    inner = np.stack([tangent, normal, binormal], axis=2)
    return np.concatenate([inner[:1], inner, inner[-1:]])


def _normalise_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-6)[:, None])
