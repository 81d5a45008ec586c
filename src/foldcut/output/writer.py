"""Writes the table as a stream of rows."""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from xopen import xopen

from foldcut.core.envelope import Envelope
from foldcut.core.limits import MIB
from foldcut.core.source import Source
from foldcut.errors import SetupError
from foldcut.io.sources import FragmentsSource

from .formats import TableFormat
from .resume.index import IndexEntry, ResumeSettings, build_index_header, get_index_path, read_settings
from .resume.previous_table import PreviousTable, ResumeError, SourceChecks, check_settings, reuse_previous_rows

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

log = logging.getLogger(__name__)


class TableWriter:
    """Writes a table in `table_format` to `stream`, and counts the sources that failed and succeeded."""

    def __init__(self, stream: IO[bytes], table_format: TableFormat) -> None:
        self._stream, self._format = stream, table_format
        self.failed_count = self.succeeded_count = 0
        self._has_header = False
        self._trailer = SpooledTemporaryFile(8 * MIB)  # noqa: SIM115

    def write(self, item: Envelope | IndexEntry) -> IndexEntry:
        """Write the rows of `item`, which is a new envelope or a previous run's entry, and return its entry."""
        entry = item if isinstance(item, IndexEntry) else self._build_entry(item)
        self._write_header()
        self._stream.write(entry.text)
        self._trailer.write(entry.trailer.encode())
        self.failed_count += entry.failed
        self.succeeded_count += bool(entry.method)
        return entry

    def flush(self) -> None:
        """Flush the rows written so far, so that a reader sees them and a kill does not lose them."""
        self._stream.flush()

    def finish(self) -> None:
        """Complete the table after its last row."""
        self._write_header()
        if self._trailer.tell():
            self._trailer.seek(0)
            self._stream.write(self._format.trailer_header.encode())
            shutil.copyfileobj(self._trailer, self._stream)
        self.flush()

    def close(self) -> None:
        """Release the writer's own files. The caller's stream stays open."""
        self._trailer.close()

    def _build_entry(self, envelope: Envelope) -> IndexEntry:
        rows, source = envelope.table_rows or self._format.render_rows(envelope), envelope.source
        return IndexEntry(
            source.name,
            source.alias,
            envelope.digest,
            rows.method_label,
            any(result.error for result in envelope.results),
            rows.content,
            rows.trailer,
            envelope.files_digest,
            isinstance(source, FragmentsSource),
        )

    def _write_header(self) -> None:
        if not self._has_header:
            self._stream.write(self._format.header.encode())
            self._has_header = True


class FileTableWriter(TableWriter):
    """Writes PATH.partial and its index, which holds `settings`, and renames both when the run finishes.

    An unfinished run's rows are backed up as PATH.partial.old until a run has finished. With `resume`, an existing
    table that another job wrote raises ResumeError, and no file is changed.
    """

    def __init__(
        self, path: Path, table_format: TableFormat, settings: ResumeSettings, *, resume: bool = False
    ) -> None:
        self._path, self._settings, self._is_resumed = path.resolve(), settings, resume
        self._partial = self._path.with_name(f"{self._path.name}.partial")
        self._backup = self._path.with_name(f"{self._path.name}.partial.old")
        with ExitStack() as self._open_files:
            if resume:
                for table in filter(_has_content, (self._path, self._backup)):
                    check_settings(table, table_format, settings)
            stream = self._lock_partial()
            if resume and stream.tell():
                check_settings(self._partial, table_format, settings)
            self._has_backed_up = bool(stream.tell()) and self._should_replace_backup()
            if self._has_backed_up:
                _move_table(self._partial, self._backup)
                stream = self._lock_partial()
            stream.truncate(0)
            self._index = self._open_files.enter_context(get_index_path(self._partial).open("wb"))
            self._index.write(build_index_header(settings))
            self._index.flush()  # Rows must never reach the disk without the settings that identify them.
            self._open_files = self._open_files.pop_all()
        super().__init__(stream, table_format)

    def reuse_rows(self, sources: Iterable[Source], checks: SourceChecks) -> Iterator[Source | IndexEntry]:
        """Yield each of `sources` that must be computed, or its previous entry if that is unchanged by `checks`."""
        try:
            tables = [
                PreviousTable(path, self._format, self._settings, is_finished=path == self._path)
                for path in filter(_has_content, (self._backup, self._path))
            ]
            yield from reuse_previous_rows(sources, [table for table in tables if table.has_results], checks)
        except ResumeError:
            self._roll_back()
            raise

    def write(self, item: Envelope | IndexEntry) -> IndexEntry:
        """Write the rows of `item` and its index line, and return its entry."""
        entry = super().write(item)
        self._index.write(entry.to_index_line())
        return entry

    def flush(self) -> None:
        """Flush the rows and the index."""
        super().flush()
        self._index.flush()

    def finish(self) -> None:
        """Replace the output with the new table, unless every input failed and the output has content."""
        super().finish()
        if self.failed_count and not self.succeeded_count and _has_content(self._path):
            log.warning("every input failed, so %s is unchanged; this run's rows are in %s", self._path, self._partial)
            return
        os.fsync(self._stream.fileno())
        os.fsync(self._index.fileno())
        if self._path.suffix in _COMPRESSION_SUFFIXES:
            compressed = self._path.with_name(f".new.{self._path.name}")
            with self._partial.open("rb") as rows, xopen(compressed, "wb", threads=0) as output:
                shutil.copyfileobj(rows, output)
            compressed.replace(self._partial)
        _move_table(self._partial, self._path)
        if self.succeeded_count:
            _remove_table(self._backup)

    def close(self) -> None:
        """Close the files. If no row was written, restore them to their state before the run."""
        if not self._has_header and not self._stream.closed:
            self._roll_back()
        elif self._has_backed_up and not self._is_resumed and self._backup.exists():
            log.warning("a previous unfinished run's rows are in %s; --resume uses them", self._backup)
        self._open_files.close()
        super().close()

    def _roll_back(self) -> None:
        self._open_files.close()
        _remove_table(self._partial)
        if self._has_backed_up:
            _move_table(self._backup, self._partial)
            self._has_backed_up = False

    def _lock_partial(self) -> IO[bytes]:
        try:
            stream = self._open_files.enter_context(self._partial.open("ab"))
        except OSError as error:
            raise SetupError(f"{self._path} cannot be written: {error.strerror}") from None
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another run is writing {self._path}") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        return stream

    def _should_replace_backup(self) -> bool:
        """Of two unfinished tables, keep the one with this run's settings, or else the larger."""

        def get_priority(path: Path) -> tuple[bool, int]:
            return read_settings(path) == self._settings, path.stat().st_size

        return not self._backup.exists() or get_priority(self._partial) >= get_priority(self._backup)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _move_table(table: Path, target: Path) -> None:
    get_index_path(target).unlink(missing_ok=True)
    table.replace(target)
    with suppress(FileNotFoundError):
        get_index_path(table).replace(get_index_path(target))


def _remove_table(table: Path) -> None:
    table.unlink(missing_ok=True)
    get_index_path(table).unlink(missing_ok=True)
