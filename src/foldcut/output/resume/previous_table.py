"""Verifies that a previous table belongs to this job, and reuses the rows that would be written again."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from xopen import xopen

from foldcut.core.limits import MIB
from foldcut.core.source import Source
from foldcut.errors import SetupError
from foldcut.output.formats import TableFormat

from .index import IndexEntry, ResumeSettings, iter_index_entries, read_settings
from .settings import VERSION_KEY

log = logging.getLogger(__name__)


class ResumeError(SetupError):
    """A previous table cannot be shown to belong to this job."""


class SourceChecks(NamedTuple):
    """How to get the current values that a source's entry is compared with."""

    get_method_label: Callable[[Source], str]
    compute_files_digest: Callable[[Source], str]


def check_settings(path: Path, table_format: TableFormat, settings: ResumeSettings) -> bool:
    """Raise ResumeError unless the table at `path`, in `table_format`, has an index with these `settings`.

    Returns whether its rows can be reused. Those of another version of foldcut cannot.
    """
    stored = read_settings(path)
    if stored is None:
        raise _build_error(path, "the file has no index to show which job wrote it")
    changed = [name for name in settings if (stored.get(name) or None) != (settings[name] or None)]
    if VERSION_KEY in changed and table_format.lists_domains:
        raise _build_error(path, f"foldcut {stored.get(VERSION_KEY)} wrote the file, with that version's fields")
    if options := [name for name in changed if name != VERSION_KEY]:
        raise _build_error(path, f"the file was made with another {' and another '.join(options)}")
    return not changed


class PreviousTable:
    """The table at `path`, which is read in step with this run's sources.

    A table that `is_finished` must match its index byte for byte. An unfinished one may have been truncated.
    """

    def __init__(self, path: Path, table_format: TableFormat, settings: ResumeSettings, *, is_finished: bool) -> None:
        self._path, self._format, self._is_finished = path, table_format, is_finished
        self._is_reusable = check_settings(path, table_format, settings)
        try:
            self.has_results = sum(bool(entry.method) for entry in self._iter_entries()) > 0  # Verify every entry.
        except ResumeError:
            raise
        except Exception as error:  # Each decompressor has its own exception types.
            raise _build_error(path, f"the file cannot be read ({error})") from None
        if not self._is_reusable:
            log.warning("another version of foldcut wrote %s, so every row is computed again", path)
        self._entries = self._iter_entries()
        self._next = next(self._entries, None)
        self._joined: dict[str, IndexEntry] = {}

    def take_entry(self, source: Source, checks: SourceChecks) -> IndexEntry | None:
        """Return the entry for the next `source` if it is unchanged according to `checks`, and otherwise None."""
        entry = self._pop_entry(source)
        if entry is None or not entry.method:
            return None
        if not (digest := source.compute_digest()):
            raise _build_error(self._path, f"the file has rows for {source.name}, which cannot be read now")
        if not self._is_reusable:
            return None
        if entry.method != (label := checks.get_method_label(source)):
            raise _build_error(self._path, f"the file was made by {entry.method}, and this run uses {label}")
        if entry.failed or (entry.digest, entry.alias) != (digest, source.alias):
            return None
        return entry if entry.files_digest == checks.compute_files_digest(source) else None

    def check_exhausted(self) -> None:
        """Raise ResumeError if the table has results for a source that `take_entry` was not called with."""
        while self._next and not self._next.method:
            self._next = next(self._entries, None)
        if entry := self._next or next(iter(self._joined.values()), None):
            raise _build_error(self._path, f"the file has a row for {entry.source} where the inputs have ended")

    def _pop_entry(self, source: Source) -> IndexEntry | None:
        # A directory or an archive that could not be read has one entry, and may now have many sources.
        while (entry := self._next) and not entry.method and entry.source != source.name:
            if source.name.startswith(tuple(entry.source.rstrip("/") + separator for separator in "/:#")):
                return None
            self._next = next(self._entries, None)
        if entry and entry.is_joined:  # Added inputs come before the joined proteins, so look those up by name.
            self._joined = {item.source: item for item in (entry, *self._entries) if item.method}
            entry = self._next = None
        if entry is None:
            return self._joined.pop(source.name, None)
        if entry.source != source.name:
            raise _build_error(self._path, f"the file has a row for {entry.source} where the inputs have {source.name}")
        self._next = next(self._entries, None)
        return entry

    def _iter_entries(self) -> Iterator[IndexEntry]:
        """Yield the entries with their text, up to the first that the table does not hold as it was written."""
        header, trailer_checksum = self._format.header.encode(), 0
        with xopen(self._path, "rb", threads=0) as table:
            is_intact = table.read(len(header)) == header
            for entry, size, checksum in iter_index_entries(self._path):
                text = table.read(size)
                if not (is_intact := is_intact and (len(text), zlib.crc32(text)) == (size, checksum)):
                    break
                if entry.trailer:
                    prefix = "" if trailer_checksum else self._format.trailer_header
                    trailer_checksum = zlib.crc32((prefix + entry.trailer).encode(), trailer_checksum)
                yield entry._replace(text=text)
            remainder_checksum = 0
            while self._is_finished and (chunk := table.read(MIB)):
                remainder_checksum = zlib.crc32(chunk, remainder_checksum)
        if self._is_finished and not (is_intact and remainder_checksum == trailer_checksum):
            raise _build_error(self._path, "the file was changed after foldcut wrote it")


def reuse_previous_rows(
    sources: Iterable[Source], tables: list[PreviousTable], checks: SourceChecks
) -> Iterator[Source | IndexEntry]:
    """Yield each of `sources`, or its entry from the first of `tables` in which it is unchanged by `checks`."""
    for source in sources:
        entries = [table.take_entry(source, checks) for table in tables]
        yield next(filter(None, entries), source)
    for table in tables:
        table.check_exhausted()


def _build_error(path: Path, cause: str) -> ResumeError:
    return ResumeError(f"cannot resume {path}: {cause}; choose another -o, or omit --resume to replace the file")
