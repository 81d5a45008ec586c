"""Finds the sources in an upload, with the command line's scanner and the page's stricter limits."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from foldcut.core.limits import MAX_MESSAGE_BYTES, MAX_RESIDUES, MAX_UPLOAD_BYTES, MIB
from foldcut.core.source import Source
from foldcut.core.text import to_printable
from foldcut.errors import FoldcutError, InputError
from foldcut.io.archives import ArchiveMember
from foldcut.io.deduplication import assign_aliases, drop_duplicate_formats
from foldcut.io.format_detection import has_protein_suffix, is_zip_header
from foldcut.io.stream_sources import StreamScanner
from foldcut.io.streams import decompress, iter_chunks, join_chunks, open_stream

from .request_body import UploadedFile

_MAX_NAME_LENGTH = 200
_MAX_INPUTS, _MAX_MEMBERS = 200, 10_000
_MAX_BUFFERED_BYTES = 2 * MAX_MESSAGE_BYTES
_ZIP_ENTRY_SIGNATURE = b"PK\1\2"
_UNBOUNDED_COMPRESSION = {zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD}


class UploadLimitError(FoldcutError):
    """The whole upload is over a limit. It is no InputError, which the scanner would charge to one file."""


class _Limit:
    """A running total that may not exceed `maximum`. `description` formats it for the error message."""

    def __init__(self, maximum: int, description: str) -> None:
        self._remaining, self._description = maximum, description.format(count=maximum, mib=maximum // MIB)

    def check(self, amount: int) -> None:
        if amount > self._remaining:
            raise UploadLimitError(f"the upload is over this page's limit of {self._description}; use the command line")

    def add(self, amount: int) -> None:
        self.check(amount)
        self._remaining -= amount


class Upload:
    """The `sources` in `files`, the `skipped_files` and the `skipped_records`. An unreadable file is a FailedSource.

    Raises UploadLimitError, or InputError if there is no source.
    """

    def __init__(self, files: Sequence[UploadedFile]) -> None:
        self._decompressed_bytes = _Limit(MAX_UPLOAD_BYTES, "{mib} MiB once decompressed")
        self._buffered_bytes = _Limit(_MAX_BUFFERED_BYTES, "{mib} MiB of inputs once extracted")
        self._members = _Limit(_MAX_MEMBERS, "{count:,} files in archives")
        scanner = StreamScanner(MAX_UPLOAD_BYTES, max_depth=1, on_member=self._limit_member, with_pae=True)
        sources = scanner.scan_files(map(self._validate_file, _sort_directories(files)))
        self.sources = list(assign_aliases(self._limit_sources(drop_duplicate_formats(sources))))
        self.skipped_files, self.skipped_records = scanner.skipped_files, scanner.skipped_records
        if not self.sources:
            raise InputError("the upload holds no structure or FASTA file")

    def _validate_file(self, file: UploadedFile) -> tuple[str, bytes]:
        name = to_printable(file.name.rpartition("\\")[2][-_MAX_NAME_LENGTH:]) or "upload"
        if is_zip_header(self._measure_file(file.content)):
            self._validate_zip(name, file.content)
        return name, file.content

    def _measure_file(self, content: bytes) -> bytes:
        """Count the decompressed size of `content` without buffering it, and return its first bytes."""
        head = b""
        with suppress(InputError):  # The scanner reports corrupt data.
            file = open_stream(io.BytesIO(content))
            head = file.head
            for chunk in iter_chunks(file.stream, 2 * MAX_UPLOAD_BYTES):
                self._decompressed_bytes.add(len(chunk))
        return head

    def _validate_zip(self, name: str, content: bytes) -> None:
        """zipfile loads its whole directory at once, and bounds the memory of decompression only for deflate."""
        content = decompress(content, _MAX_BUFFERED_BYTES)
        self._members.check(content.count(_ZIP_ENTRY_SIGNATURE))
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
            if {member.compress_type for member in archive.infolist()} & _UNBOUNDED_COMPRESSION:
                raise InputError(f"{name}: this page reads only zips that use deflate, the usual compression")

    def _limit_member(self, member: ArchiveMember) -> ArchiveMember:
        self._members.add(1)
        return member._replace(open=partial(self._read_member, member)) if has_protein_suffix(member.name) else member

    def _read_member(self, member: ArchiveMember) -> IO[bytes]:
        self._buffered_bytes.check(member.size)
        content = join_chunks(iter_chunks(member.open(), member.size))
        self._measure_file(content)
        return io.BytesIO(content)

    def _limit_sources(self, sources: Iterable[Source]) -> Iterator[Source]:
        inputs = _Limit(_MAX_INPUTS, "{count} sequences and structures")
        residues = _Limit(2 * MAX_RESIDUES, "{count:,} residues of sequences")
        for source in sources:
            inputs.add(1)
            residues.add(0 if source.is_structure else source.estimated_length)
            self._buffered_bytes.add(source.buffered_bytes)
            yield source


def _sort_directories(files: Sequence[UploadedFile]) -> list[UploadedFile]:
    """Return `files` with each directory's sorted as the command line reads them, which determines domain ids."""
    roots = list(dict.fromkeys(file.name.partition("/")[0] for file in files))
    return sorted(files, key=lambda file: (roots.index(file.name.partition("/")[0]), file.name.split("/")))
