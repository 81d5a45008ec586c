"""Compact encodings of arrays for a page: residue-pair matrices as PNGs, and the atoms of the 3D view."""

import base64
import struct
import zlib

import numpy as np

from foldcut.core.arrays import Floats
from foldcut.core.details import Details

MAX_MAP_DISTANCE, MAX_PAE = 24.0, 30.0  # angstroms
_SHADE_COUNT = 16
_MAX_PAE_PIXELS = 200
_WHITE, _SLATE, _GREEN = (255, 255, 255), (30, 41, 59), (0, 68, 27)  # AlphaFold DB also draws PAE in green


def to_base64(content: bytes) -> str:
    """Return `content` as Base64 text."""
    return base64.b64encode(content).decode()


def encode_map_png(details: Details) -> str:
    """Return the pair map of `details` as a PNG data URL. Darker is a higher probability, or a shorter distance."""
    darkness = details.pair_map if details.pair_map_kind == "same_domain" else 1 - details.pair_map / MAX_MAP_DISTANCE
    return _encode_png(darkness, _SLATE)


def encode_pae_png(pae: Floats) -> str:
    """Return `pae` (L x L, in angstroms) as a PNG data URL, averaged over blocks if it is large. Darker is lower."""
    edges = np.linspace(0, len(pae), min(len(pae), _MAX_PAE_PIXELS) + 1).astype(int)
    sums = np.add.reduceat(np.add.reduceat(pae, edges[:-1], 0, np.float32), edges[:-1], 1)
    return _encode_png(1 - sums / np.outer(np.diff(edges), np.diff(edges)) / MAX_PAE, _GREEN)


def _encode_png(darkness: Floats, dark_colour: tuple[int, int, int]) -> str:
    shades = np.rint(darkness.clip(0, 1) * (_SHADE_COUNT - 1)).astype(np.uint8)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", len(shades), len(shades), 8, 3, 0, 0, 0),
        b"PLTE": np.linspace(_WHITE, dark_colour, _SHADE_COUNT).astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(shades, ((0, 0), (1, 0))).tobytes()),  # each row starts with filter type 0
        b"IEND": b"",
    }
    body = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return "data:image/png;base64," + to_base64(b"\x89PNG\r\n\x1a\n" + b"".join(body))


def pack_atoms(atoms: Floats) -> str:
    """Return `atoms` (... x 3, in angstroms) as Base64 of int16 deltas in tenths of an angstrom.

    The atoms are centred and rotated so that their longest principal axis is horizontal.
    """
    coordinates = atoms.reshape(-1, 3) - atoms.reshape(-1, 3).mean(0)
    axes = np.linalg.eigh(coordinates.T @ coordinates)[1][:, ::-1]
    axes[:, 2] *= np.sign(np.linalg.det(axes))  # a rotation, never a reflection
    tenths = np.rint(10 * coordinates @ axes).clip(-9990, 9990)
    return to_base64(np.diff(tenths, axis=0, prepend=0).astype("<i2").tobytes())
