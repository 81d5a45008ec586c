"""Synthetic chains whose domains are known, because they are joined from single domains."""

import functools

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import foldcut

from support.inputs import read_inputs
from support.paths import GENERATED_DATA

GB1 = "MQYKLILNGKTLKGETTTEAVDAATAEKVFKQYANDNGVDGEWTYDDATKTFTVTE"


@functools.cache
def load_single_domains():
    """Return nine domains of 74 to 168 residues, and then a propeller of 307."""
    return [result.chain for result in read_inputs(GENERATED_DATA / "single_domains.pdb.gz")]


def fuse_domains(parts, rng):
    """Join `parts`, each in the closest of some poses that do not clash, and return the chain with its labels."""
    coordinates = parts[0].coordinates
    for part in parts[1:]:
        outward = coordinates[-1] - coordinates[-60:].mean(0)
        start = coordinates[-1] + 3.8 * outward / np.linalg.norm(outward)
        poses = (part.coordinates - part.coordinates[0]) @ Rotation.random(40, rng=rng).as_matrix() + start
        distances = [cdist(coordinates[:-2], pose[2:]) for pose in poses]
        best = np.argmax(
            [(pose_distances < 10).sum() - 1000 * (pose_distances < 4.5).sum() for pose_distances in distances]
        )
        coordinates = np.concatenate([coordinates, poses[best]])
    labels = np.repeat(np.arange(1, len(parts) + 1), [len(part) for part in parts])
    return foldcut.Chain("fused", "".join(part.sequence for part in parts), "A", coordinates), labels


@functools.cache
def build_multi_domain_chains():
    """Return twenty chains and their labels, with two or three domains of unequal sizes."""
    rng, domains = np.random.default_rng(0), load_single_domains()[:9]
    return [
        fuse_domains([domains[index] for index in rng.permutation(9)[: 2 + number % 2]], rng) for number in range(20)
    ]


def build_helix(length, bend=0.0):
    """Return the C-alphas of an ideal alpha helix, which curves by `bend` radians a residue."""
    steps = np.arange(length)
    around = 2.3 * np.column_stack([np.cos(1.745 * steps), np.sin(1.745 * steps), np.zeros(length)])
    turns = Rotation.from_rotvec(bend * steps[:, None] * [1, 0, 0])
    return turns.apply([0, 0, 1.5]).cumsum(0) + turns.apply(around)


def concatenate_pieces(*pieces):
    """Return a chain of `pieces` of (coordinates, pLDDT) along one line. A length stands for a straight coil."""
    coordinates, plddt = np.zeros((0, 3)), []
    for piece, confidence in pieces:
        piece_coordinates = (
            np.arange(piece)[:, None] * [3.5, 0, 0] + [0, 1, 0] * (np.arange(piece)[:, None] % 2)
            if np.isscalar(piece)
            else piece
        )
        if not np.isscalar(piece):  # its ends point along the line
            piece_coordinates = Rotation.align_vectors([1, 0, 0], piece_coordinates[-1] - piece_coordinates[0])[
                0
            ].apply(piece_coordinates)
        start = coordinates[-1] + [3.8, 0, 0] if len(coordinates) else 0
        coordinates = np.concatenate([coordinates, piece_coordinates - piece_coordinates[0] + start])
        plddt += [confidence] * len(piece_coordinates)
    return foldcut.Chain("tethered", "A" * len(coordinates), "A", coordinates, plddt=plddt)
