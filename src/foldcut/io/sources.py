"""The Source types: inputs that have been discovered but not yet read."""

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import IO

from foldcut.core.chain import Chain, compute_md5
from foldcut.core.features import Features
from foldcut.core.limits import MAX_FILE_BYTES, MIB, build_size_limit_error
from foldcut.core.source import Source
from foldcut.errors import InputError

from .format_detection import split_file_name


@dataclass(frozen=True, eq=False)
class FailedSource(Source):
    """An input that failed during discovery."""

    reason: str


@dataclass(frozen=True, eq=False)
class RecordSource(Source):
    """A sequence record, as unvalidated text."""

    text: str
    features: Features = field(default_factory=Features)
    alignment: bytes = b""
    """An A3M whose first sequence is this one."""
    accession: str = ""

    @property
    def label(self) -> str:
        return self.name if self.name == self.id else f"{self.name} ({self.id})"

    @property
    def estimated_length(self) -> int:
        return len(self.text)

    @property
    def buffered_bytes(self) -> int:
        return len(self.text) + len(self.alignment)

    def compute_digest(self) -> str:
        return compute_md5(f"{self.id!r} {self.text!r} {zlib.crc32(self.alignment)}")[:16]


@dataclass(frozen=True, eq=False)
class ChainSource(Source):
    """A chain that the caller has in memory."""

    chain: Chain

    @property
    def is_structure(self) -> bool:
        return self.chain.coordinates is not None

    @property
    def estimated_length(self) -> int:
        return len(self.chain)


@dataclass(frozen=True, eq=False)
class StructureSource(Source, ABC):
    """A structure file, on disk or in memory."""

    size: int
    limit: int = field(default=MAX_FILE_BYTES, kw_only=True)
    is_foldcomp: bool = field(default=False, kw_only=True)
    has_scores_file: bool = field(default=False, kw_only=True)
    """Whether a predictor's PAE or score file is beside it on disk, which marks it as a predicted structure."""
    pae_file: StructureSource | None = field(default=None, kw_only=True, repr=False)
    """The bytes of its PAE file, if it has one and the output needs it."""

    @abstractmethod
    def open(self) -> AbstractContextManager[IO[bytes]]:
        """Return a context manager for the stored bytes, which may be compressed."""

    @property
    def is_structure(self) -> bool:
        return True

    @property
    def estimated_length(self) -> int:
        is_compressed = self.name.endswith(("gz", "bz2", "xz", "zst"))
        return self.size // (15 if self.may_crash_reader else 150 if is_compressed else 600) + 1

    @property
    def buffered_bytes(self) -> int:
        return self.pae_file.buffered_bytes if self.pae_file else 0

    @property
    def may_crash_reader(self) -> bool:
        """Whether the file is Foldcomp, whose decoder does not validate its input."""
        return self.is_foldcomp or (".fcz" in self.name.lower() and split_file_name(self.name)[1] == ".fcz")

    def compute_digest(self) -> str:
        crc = 0
        try:
            with self.open() as stream:
                while chunk := stream.read(MIB):
                    crc = zlib.crc32(chunk, crc)
        except InputError:
            return ""
        return f"{self.size:x}-{crc:08x}" + (f"+{self.pae_file.compute_digest()}" if self.pae_file else "")


@dataclass(frozen=True, eq=False)
class BytesSource(StructureSource):
    """A file that came through a pipe, a compressed archive or a request."""

    content: bytes = field(repr=False)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(io.BytesIO(self.content))

    @property
    def buffered_bytes(self) -> int:
        return self.size + super().buffered_bytes


@dataclass(frozen=True, eq=False)
class FileSource(StructureSource):
    """A file, or a byte range of one: a member of an uncompressed tar, or an entry of a Foldcomp database."""

    path: Path | str
    offset: int = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.size > self.limit:
            raise build_size_limit_error(self.limit)
        try:
            with open(self.path, "rb", buffering=0) as file:
                available = file.seek(0, io.SEEK_END) - file.seek(self.offset)
                if available < self.size:
                    raise InputError(f"the file is truncated: got {max(available, 0):,} of {self.size:,} bytes")
                yield (
                    io.BytesIO(file.read(self.size))
                    if self.size <= MIB
                    else io.BufferedReader(_BoundedReader(file, self.size))
                )
        except OSError as error:
            raise InputError(f"the file cannot be read: {error.strerror}") from None


class _BoundedReader(io.RawIOBase):
    """The next `size` bytes of a file."""

    def __init__(self, file: io.FileIO, size: int) -> None:
        self._file, self._remaining = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        size = self._file.readinto(memoryview(buffer)[: self._remaining])
        self._remaining -= size
        return size


@dataclass(frozen=True, eq=False)
class FragmentsSource(Source):
    """The overlapping fragments into which AlphaFold DB splits a long protein."""

    fragments: tuple[tuple[int, StructureSource], ...]
    """(fragment number, source) pairs."""
    is_sorted: bool = field(default=False, kw_only=True)
    """Whether the numbers come from file names, and are sorted and complete. Otherwise the headers give the order."""

    @property
    def is_structure(self) -> bool:
        return True

    @property
    def estimated_length(self) -> int:
        return sum(fragment.estimated_length for _, fragment in self.fragments)

    @property
    def may_crash_reader(self) -> bool:
        return any(fragment.may_crash_reader for _, fragment in self.fragments)

    def compute_digest(self) -> str:
        return compute_md5(" ".join(fragment.compute_digest() for _, fragment in self.fragments))[:16]


def get_source_paths(source: Source) -> list[Path | str]:
    """Return the paths that reading `source` will open."""
    if isinstance(source, FragmentsSource):
        return [path for _, fragment in source.fragments for path in get_source_paths(fragment)]
    if not isinstance(source, StructureSource):
        return []
    return [file.path for file in (source, source.pae_file) if isinstance(file, FileSource)]


def to_in_memory_source(source: Source) -> Source:
    """Return `source` with its files loaded into memory, for a worker without a shared file system."""
    try:
        if isinstance(source, FragmentsSource):
            return replace(
                source, fragments=tuple((number, _load_into_memory(fragment)) for number, fragment in source.fragments)
            )
        return _load_into_memory(source) if isinstance(source, StructureSource) else source
    except InputError as error:
        return FailedSource(source.name, source.id, str(error))


def _load_into_memory(source: StructureSource) -> BytesSource:
    with source.open() as stream:
        content = stream.read()
    shared_fields = {item.name: getattr(source, item.name) for item in fields(StructureSource)}
    shared_fields["pae_file"] = source.pae_file and _load_into_memory(source.pae_file)
    return BytesSource(content=content, **shared_fields)
