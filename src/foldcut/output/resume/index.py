"""The hidden index beside a table, which records the run's settings and each source's digest and rows."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

INDEX_FORMAT = 1

ResumeSettings = dict[str, Any]
"""Everything that determines a table's rows apart from its inputs and its method, keyed by the name in messages."""


class IndexEntry(NamedTuple):
    """One source's part of a table."""

    source: str
    alias: str
    digest: str
    method: str
    """The label of the method that made the rows; empty if every chain failed."""
    failed: bool
    """Whether any chain failed."""
    text: bytes
    trailer: str = ""
    """The source's part of the section that follows the last row."""
    files_digest: str = ""
    """The digest of the source's domain files."""
    is_joined: bool = False
    """Whether the source is a protein joined from fragments. Those follow all other sources."""

    def to_index_line(self) -> bytes:
        """Return the entry as a line of JSON, with the size and the checksum of `text` instead of `text`."""
        return json.dumps([*self[:5], len(self.text), zlib.crc32(self.text), *self[6:]]).encode() + b"\n"


def get_index_path(table: Path) -> Path:
    """Return the path of the index of `table`."""
    return table.with_name(f".{table.name}.index")


def build_index_header(settings: ResumeSettings) -> bytes:
    """Return the first line of an index, which holds `settings`."""
    return json.dumps({"format": INDEX_FORMAT, "settings": settings}).encode() + b"\n"


def read_settings(table: Path) -> ResumeSettings | None:
    """Return the settings that `table` was written with, or None if it has no readable index."""
    try:
        with get_index_path(table).open("rb") as index:
            header = json.loads(index.readline())
        return dict(header["settings"]) if header["format"] == INDEX_FORMAT else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def iter_index_entries(table: Path) -> Iterator[tuple[IndexEntry, int, int]]:
    """Yield each entry in the index of `table`, without its text, followed by the text's size and checksum."""
    with get_index_path(table).open("rb") as index:
        index.readline()
        for line in index:
            try:
                source, alias, digest, method, failed, size, checksum, *optional_fields = json.loads(line)
            except ValueError:  # A kill may truncate the last line.
                return
            yield IndexEntry(source, alias, digest, method, failed, b"", *optional_fields), size, checksum
