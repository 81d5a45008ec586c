"""Finds the sources in a byte stream: a structure, sequence records, or an archive of them."""

import io
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING, NamedTuple

from foldcut.core.limits import MAX_FILE_BYTES, MIB, build_size_limit_error
from foldcut.core.source import Source
from foldcut.errors import InputError

from . import format_detection
from .foldcomp_files import MAX_ENTRY_BYTES, MISSING_INDEX_MESSAGE
from .pae_files import is_scores_file, iter_pae_names
from .sequence_files import iter_sequence_sources
from .sources import BytesSource, FailedSource, FileSource, StructureSource
from .streams import DecompressedStream, iter_chunks, join_chunks, open_stream

if TYPE_CHECKING:
    from .archives import ArchiveMember

_MAX_LOGGED_NAMES = 4
_MAX_SPOOLED_BYTES_IN_MEMORY = 64 * MIB

log = logging.getLogger(__name__)


class SkippedItems:
    """Counts the files or records that a run skips. `noun` and `description` go into the log message."""

    def __init__(self, noun: str, description: str) -> None:
        self._noun, self._description = noun, description
        self.count, self.first_names = 0, list[str]()

    def add(self, name: str) -> None:
        """Count the skipped item `name`."""
        self.count += 1
        if self.count <= _MAX_LOGGED_NAMES:
            self.first_names.append(name)

    def report(self) -> None:
        """Log one warning with the count and the first few names, if any item was skipped."""
        if self.count:
            items = f"1 {self._noun} that is" if self.count == 1 else f"{self.count:,} {self._noun}s that are"
            names = ", ".join(self.first_names) + (", ..." if self.count > _MAX_LOGGED_NAMES else "")
            log.warning("skipped %s %s: %s", items, self._description, names)


class RawFile(NamedTuple):
    """The seekable, possibly compressed file under a stream."""

    stream: IO[bytes]
    path: str = ""
    """Empty unless a worker can open the file."""


class StreamScanner:
    """Finds sources in streams.

    Args:
        limit: The maximum decompressed size of a structure, in bytes.
        max_depth: The maximum nesting of archives; 1 rejects an archive inside an archive.
        on_member: Called with each member of an archive, and returns the member to read. Only InputError is caught.
        with_pae: Whether to attach each structure's PAE file, which takes a second pass over a tar.
    """

    def __init__(
        self,
        limit: int = MAX_FILE_BYTES,
        *,
        max_depth: int = 4,
        on_member: Callable[[ArchiveMember], ArchiveMember] | None = None,
        with_pae: bool = False,
    ) -> None:
        self.limit, self.with_pae, self._max_depth, self._on_member = limit, with_pae, max_depth, on_member
        self.skipped_files = SkippedItems("file", "no structure or FASTA file")
        self.skipped_records = SkippedItems("record", "marked as ligand or nucleic acid")

    def scan_stream(self, name: str, stream: IO[bytes], raw: RawFile | None = None) -> Iterator[Source]:
        """Yield the sources in `stream`, with `name` and `raw` as in `scan_decompressed`, or a FailedSource."""
        try:
            yield from self.scan_decompressed(name, open_stream(stream), raw)
        except InputError as error:
            yield FailedSource(name, format_detection.split_file_name(name)[0], str(error))

    def scan_files(self, files: Iterable[tuple[str, bytes]]) -> Iterator[Source]:
        """Yield the sources in `files`, which are (path, content) pairs, with the PAE files among them attached.

        A path with a `/` is from a directory, and is skipped unless a scan of that directory would read it.
        """
        files = list(files)
        scores = {name: content for name, content in files if is_scores_file(name)}
        for name, content in files:
            stream = io.BytesIO(content)
            if (name in scores and len(files) > 1) or ("/" in name and format_detection.is_hidden(name)):
                continue
            is_named = "/" not in name or format_detection.has_protein_suffix(name)
            if not (is_named or detect_structure_by_content(partial(io.BytesIO, content))):
                self.skipped_files.add(name)
                continue
            for source in self.scan_stream(name, stream, RawFile(stream)):
                pae_name = next(filter(scores.__contains__, iter_pae_names(name)), None)
                if pae_name and isinstance(source, StructureSource):
                    pae_file = self._load_file(pae_name, "", io.BytesIO(scores[pae_name])) if self.with_pae else None
                    source = replace(source, has_scores_file=True, pae_file=pae_file)
                yield source

    def scan_decompressed(
        self, name: str, file: DecompressedStream, raw: RawFile | None = None, depth: int = 0
    ) -> Iterator[Source]:
        """Yield the sources in `file`, named after `name`. A read error raises InputError.

        `raw` is the underlying file, if it can seek. `depth` counts the enclosing archives.
        """
        path = name.strip("<>").rpartition(":")[2] if depth else name.strip("<>")
        id, suffix = format_detection.split_file_name(path)
        is_archive = format_detection.is_tar_header(file.head) or format_detection.is_zip_header(file.head)
        if is_archive or id.lower().endswith(format_detection.ARCHIVE_SUFFIXES):
            yield from self._scan_archive(name, file, raw, depth)
        elif suffix not in format_detection.STRUCTURE_SUFFIXES and not format_detection.is_structure_header(file.head):
            yield from iter_sequence_sources(name, id, suffix, file, self.skipped_records.add)
        elif raw and raw.path:
            size, is_foldcomp = raw.stream.seek(0, io.SEEK_END), file.head.startswith(format_detection.FOLDCOMP_MAGIC)
            if is_foldcomp and size > MAX_ENTRY_BYTES:
                raise InputError(MISSING_INDEX_MESSAGE)
            yield FileSource(name, id, size, raw.path, limit=self.limit, is_foldcomp=is_foldcomp)
        else:
            source = self._load_file(
                name, format_detection.get_structure_id(path), _rewind(raw) if raw else file.stream
            )
            yield replace(source, is_foldcomp=file.head.startswith(format_detection.FOLDCOMP_MAGIC))

    def _load_file(self, name: str, id: str, stream: IO[bytes]) -> BytesSource:
        content = join_chunks(iter_chunks(stream, self.limit))
        is_foldcomp = content.startswith(format_detection.FOLDCOMP_MAGIC)
        return BytesSource(name, id, len(content), content, limit=self.limit, is_foldcomp=is_foldcomp)

    def _scan_archive(self, name: str, file: DecompressedStream, raw: RawFile | None, depth: int) -> Iterator[Source]:
        from .archives import iter_tar_members, iter_zip_members

        if depth >= self._max_depth:
            raise InputError(f"the archive is nested {depth + 1} deep, over the limit of {self._max_depth}; extract it")
        is_zip = format_detection.is_zip_header(file.head) or name.lower().endswith(".zip")
        copy_error = None
        with ExitStack() as stack:
            # A zip's directory is at its end, and a tar's PAE files may follow their structures.
            if (is_zip and file.is_compressed) or (raw is None and (is_zip or self.with_pae)):
                raw = RawFile(stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_SPOOLED_BYTES_IN_MEMORY)))
                try:
                    shutil.copyfileobj(file.stream, raw.stream, io.DEFAULT_BUFFER_SIZE)
                except InputError as error:  # The members before the corruption are still read.
                    copy_error = error

            def iter_members() -> Iterator[ArchiveMember]:
                if raw is None:
                    return iter_tar_members(file, None)
                return (
                    iter_zip_members(raw.stream) if is_zip else iter_tar_members(open_stream(_rewind(raw)), raw.stream)
                )

            pae_members = _index_scores_files(iter_members(), stack, is_zip) if self.with_pae else {}
            for member in iter_members():
                member_name = f"{name}:{member.name}"
                try:
                    if self._on_member:
                        member = self._on_member(member)
                    if not format_detection.is_hidden(member.name):
                        yield from self._scan_member(member_name, member, raw.path if raw else "", pae_members, depth)
                except InputError as error:
                    yield FailedSource(member_name, format_detection.split_file_name(member.name)[0], str(error))
        if copy_error:
            raise copy_error

    def _scan_member(
        self, name: str, member: ArchiveMember, archive_path: str, pae_members: dict[str, ArchiveMember], depth: int
    ) -> Iterator[Source]:
        id, suffix = format_detection.split_file_name(member.name)
        if suffix in format_detection.STRUCTURE_SUFFIXES:
            id = format_detection.get_structure_id(name) if "/" in member.name else id
            source = self._build_member_source(name, id, member, archive_path)
            if pae_members and (pae_name := next(filter(pae_members.__contains__, iter_pae_names(member.name)), None)):
                source = replace(
                    source, pae_file=self._build_member_source(pae_name, "", pae_members[pae_name], archive_path)
                )
            yield source
        elif format_detection.has_protein_suffix(member.name):
            yield from self.scan_decompressed(name, open_stream(member.open()), depth=depth + 1)
        elif is_scores_file(member.name):
            return
        elif file := detect_structure_by_content(member.open):
            yield self._load_file(name, id, file.stream)
        else:
            self.skipped_files.add(name)

    def _build_member_source(self, name: str, id: str, member: ArchiveMember, archive_path: str) -> StructureSource:
        if member.size > self.limit:
            raise build_size_limit_error(self.limit)
        if archive_path and member.offset is not None:
            return FileSource(name, id, member.size, archive_path, member.offset, limit=self.limit)
        return self._load_file(name, id, member.open())


def _rewind(raw: RawFile) -> IO[bytes]:
    raw.stream.seek(0)
    return raw.stream


def _index_scores_files(members: Iterable[ArchiveMember], stack: ExitStack, is_zip: bool) -> dict[str, ArchiveMember]:
    """Return the PAE and score files among `members` by name. They can be opened until `stack` closes.

    Those of a compressed tar are copied to a temporary file.
    """
    index, spool = {}, None
    with suppress(InputError):  # The second pass reports a corrupt archive, after the members that precede the damage.
        for member in members:
            if not is_scores_file(member.name):
                continue
            if not is_zip and member.offset is None and member.is_file:
                spool = spool or stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                offset = spool.seek(0, io.SEEK_END)
                spool.writelines(iter_chunks(member.open(), member.size))
                member = member._replace(open=partial(_read_range, spool, offset, member.size))
            index[member.name] = member
    return index


def _read_range(file: IO[bytes], offset: int, size: int) -> IO[bytes]:
    file.seek(offset)
    return io.BytesIO(file.read(size))


def detect_structure_by_content(open_file: Callable[[], IO[bytes]]) -> DecompressedStream | None:
    """Return the stream from `open_file` if its content is unambiguously a structure, or else None.

    This finds structures without a known suffix, such as CATH's domain files.
    """
    try:
        file = open_stream(open_file())
    except InputError, OSError:
        return None
    return file if format_detection.is_structure_header(file.head, strict=True) else None
