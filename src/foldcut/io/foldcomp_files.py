"""Reads Foldcomp files and databases."""

import os
import struct
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import IO

from foldcut.errors import InputError

from .format_detection import FOLDCOMP_MAGIC, split_file_name
from .sources import FileSource

DATABASE_SUFFIXES = (".index", ".dbtype", ".lookup", ".source")
"""The suffixes of a database's auxiliary files."""
MAX_ENTRY_BYTES = 2**21  # an entry has at most 65,535 residues
MISSING_INDEX_MESSAGE = "the file is a Foldcomp database, which can be read only beside its .index and .dbtype files"

_HEADER = struct.Struct("<4xH6xB3xI4xI48x")  # the numbers of residues, anchors, side-chain angles and title bytes
_ANCHOR_BYTES, _RESIDUE_BYTES, _OTHER_BYTES = 40, 9, 21
_INDEX_CHUNK_SIZE = 100_000


def decompress_foldcomp(content: bytes) -> bytes:
    """Return the PDB text of the Foldcomp entry `content`.

    The header is validated first, because Foldcomp reads past the end of a truncated entry without an error.
    """
    try:
        residue_count, anchor_count, angle_count, title_length = _HEADER.unpack_from(content)
        anchors = struct.unpack_from(f"<{anchor_count}i", content, _HEADER.size)
    except struct.error:
        raise InputError("the Foldcomp data is truncated") from None
    expected_size = (
        _HEADER.size
        + anchor_count * _ANCHOR_BYTES
        + residue_count * _RESIDUE_BYTES
        + angle_count
        + title_length
        + _OTHER_BYTES
    )
    if len(content) < expected_size:
        raise InputError(f"the Foldcomp data is truncated: got {len(content):,} of {expected_size:,} bytes")
    if content[expected_size:].lstrip(b"\0\n").startswith(FOLDCOMP_MAGIC):
        raise InputError(MISSING_INDEX_MESSAGE)
    is_sorted = anchor_count > 1 and all(before <= after for before, after in pairwise(anchors))
    if not is_sorted or (anchors[0], anchors[-1]) != (0, residue_count - 1) or content[expected_size:].strip(b"\0\n"):
        raise InputError("the Foldcomp data is corrupt: its header does not fit its content")
    try:
        import foldcomp
    except ImportError:
        raise InputError("reading a Foldcomp file needs `pip install foldcomp` on this platform") from None
    try:
        text: str = foldcomp.decompress(content)[1]
    except (foldcomp.error, ValueError, SystemError) as error:
        raise InputError(f"the Foldcomp data is corrupt ({error})") from None
    return text.encode()


def is_foldcomp_database(name: str) -> bool:
    """Return whether the file `name` has a database's `.dbtype` and `.index` files beside it."""
    return os.path.exists(f"{name}.dbtype") and os.path.exists(f"{name}.index")


def iter_database_sources(name: str) -> Iterator[FileSource]:
    """Yield a source for each entry of the database at the path `name`, in index order."""
    path = os.path.abspath(name)
    lookup_path = f"{path}.lookup" if os.path.exists(f"{path}.lookup") else os.devnull
    with open(f"{path}.index") as index, open(lookup_path) as lookup:
        while entries := [line.split() for line in islice(index, _INDEX_CHUNK_SIZE)]:
            titles = _read_titles(lookup, {key for key, *_ in entries})
            for key, offset, size in entries:
                title = titles.get(key, key)
                yield FileSource(
                    f"{name}:{title}", split_file_name(title)[0], int(size), path, int(offset), is_foldcomp=True
                )


def _read_titles(lookup: IO[str], keys: set[str]) -> dict[str, str]:
    """Return the titles of `keys`, scanning `lookup` from its current offset and wrapping around once.

    A subset database shares its parent's lookup file, which can be too large to load.
    """
    titles: dict[str, str] = {}
    for _ in range(2):
        for line in lookup:
            key, _, rest = line.partition("\t")
            if key in keys:
                titles[key] = rest.rstrip("\n").partition("\t")[0]
                if len(titles) == len(keys):
                    return titles
        lookup.seek(0)
    return titles
