"""A reference library: the structure network's quantised output for each of a set of labelled domains."""

import io
import math
import mmap
import struct
import zipfile
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from foldcut.core.arrays import Bools, Floats, Ints
from foldcut.errors import SetupError
from foldcut.inference.cards import LIBRARY_FILE, ModelCard, compute_sha256

FORMAT = 2
"""Format 1 has no `sequences` or `coordinates`."""
LIBRARY_SUFFIX = f".{LIBRARY_FILE}"

_ROWS_PER_BLOCK = 1024  # 0.5 MB as float32, which stays in the cache
_QUERY_SCALE = 8192  # dot products stay below 8192 * 127 * sqrt(128) < 2**24, so float32 holds them exactly
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field


@dataclass(frozen=True, eq=False)
class ReferenceLibrary:
    """N domains with R residues in all. The field names are the keys of library.npz."""

    network: str
    """The SHA-256 of the ONNX graph that embedded the domains. Another network's vectors are not comparable."""
    ids: NDArray[np.bytes_]
    superfamilies: NDArray[np.bytes_]
    """N labels, in UTF-8."""
    packed_embeddings: Ints
    """N x 128, in int8."""
    lengths: Ints
    codes: Ints
    """R x stages, in uint8. A residue's state is the sum of one vector from each stage's codebook."""
    codebooks: Floats
    """Stages x 256 x 32."""
    sequences: Ints | None = None
    """R residue letters, in ASCII, to find close homologs. With `coordinates`, another network can embed them."""
    coordinates: Floats | None = None
    """R x 3 C-alpha coordinates, in angstroms."""

    @cached_property
    def family_indices(self) -> Ints:
        """An integer for each domain's superfamily."""
        return np.unique(self.superfamilies, return_inverse=True)[1]

    @cached_property
    def _starts(self) -> Ints:
        return np.asarray(np.cumsum(self.lengths, dtype=np.int64) - self.lengths)

    @cached_property
    def _cosine_scales(self) -> Floats:
        squared_norms = np.einsum("ij,ij->i", self.packed_embeddings, self.packed_embeddings, dtype=np.int32)
        return np.asarray(1 / _QUERY_SCALE / np.sqrt(squared_norms), np.float32)

    def compute_cosines(self, embeddings: Floats) -> Floats:
        """Return the cosines (Q x N) between the unit vectors `embeddings` (Q x 128) and every library domain.

        The products are of integers and exact, so a query's cosines do not depend on the rest of its batch.
        """
        queries = np.rint(embeddings * _QUERY_SCALE).astype(np.float32)
        cosines = np.empty((len(queries), len(self.ids)), np.float32)
        for start in range(0, len(self.ids), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            cosines[:, block] = (self.packed_embeddings[block].astype(np.float32) @ queries.T).T
        cosines *= self._cosine_scales
        return cosines

    def decode_states(self, indices: Ints, stage_count: int) -> Floats:
        """Return the residue states of the domains at `indices`, decoded from the first `stage_count` stages.

        The domains are concatenated, each after one padding row, as `compute_alignment_scores` takes them.
        """
        lengths = self.lengths[indices] + 1
        rows = np.arange(lengths.sum()) + np.repeat(self._starts[indices] - 1 - (np.cumsum(lengths) - lengths), lengths)
        codes = self.codes.take(rows, axis=0).T
        states: Floats = self.codebooks[0].take(codes[0], axis=0)
        for codebook, stage_codes in zip(self.codebooks[1:stage_count], codes[1:], strict=False):
            states += codebook.take(stage_codes, axis=0)
        return states

    def select_domains(self, keep_mask: Bools) -> ReferenceLibrary:
        """Return a library of the domains where `keep_mask` (N) is true, without sequences or coordinates."""
        per_domain = ("ids", "superfamilies", "packed_embeddings", "lengths")
        arrays = {name: getattr(self, name)[keep_mask] for name in per_domain}
        codes = self.codes[np.repeat(keep_mask, self.lengths)]
        return replace(self, **arrays, codes=codes, sequences=None, coordinates=None)

    def to_bytes(self) -> bytes:
        """Return the content of library.npz, which is uncompressed so that it can be memory-mapped."""
        arrays = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}
        stream = io.BytesIO()
        np.savez(stream, format=FORMAT, **arrays)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes | mmap.mmap, name: str) -> ReferenceLibrary:
        """Return the library in `content`, whose large arrays are views of it. `name` is for error messages."""
        stream: Any = io.BytesIO(content) if isinstance(content, bytes) else content
        try:
            with zipfile.ZipFile(stream) as archive:
                if damaged_member := archive.testzip():
                    raise ValueError(f"wrong checksum for {damaged_member}")
                arrays = {Path(item.filename).stem: _view_array(content, stream, item) for item in archive.infolist()}
            if (version := arrays.pop("format")) > FORMAT:
                raise SetupError(f"{name} has format {version}, above {FORMAT}; upgrade to a newer foldcut")
            # Zip members are not aligned, which slows arithmetic on any type wider than a byte.
            copies = {key: arrays.pop(key).copy() for key in ("lengths", "codebooks")}
            return cls(str(arrays.pop("network")), **copies, **arrays)
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError, OSError) as error:
            raise SetupError(
                f"{name} is damaged, or is not a reference library ({error}); `foldcut-train library` builds one"
            ) from None


def open_library(path: Path) -> ReferenceLibrary:
    """Return the library in the file at `path`, memory-mapped so that worker processes share its pages."""
    with path.open("rb") as stream:  # An empty file cannot be mapped.
        content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    return ReferenceLibrary.from_bytes(content, str(path))


def open_model_library(card: ModelCard) -> ReferenceLibrary:
    """Return the reference library of the structure network's `card`, after verifying its checksum."""
    path = card.directory / (card.name + LIBRARY_SUFFIX)
    if not path.exists() or compute_sha256(path) != card.files.get(path.name):
        raise SetupError(f"{path} is missing or does not match the checksum in {card.name}.json; export it again")
    return open_library(path)


def _view_array(content: bytes | mmap.mmap, stream: IO[bytes], member: zipfile.ZipInfo) -> NDArray[Any]:
    name_length, extra_length = _ZIP_LOCAL_HEADER.unpack_from(content, member.header_offset)
    stream.seek(member.header_offset + _ZIP_LOCAL_HEADER.size + name_length + extra_length)
    np.lib.format.read_magic(stream)
    shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if is_column_major else "C")
