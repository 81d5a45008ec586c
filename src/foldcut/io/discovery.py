"""Lazily expands the user's inputs (paths, directories, path lists, stdin, sequences, chains) into sources."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from foldcut.core.chain import Chain
from foldcut.core.source import Source
from foldcut.errors import InputError

from . import format_detection
from .deduplication import drop_duplicate_formats
from .foldcomp_files import DATABASE_SUFFIXES, is_foldcomp_database, iter_database_sources
from .pae_files import is_scores_file, iter_pae_names
from .sequence_text import check_is_bare_sequence
from .sources import ChainSource, FailedSource, FileSource, RecordSource
from .stream_sources import RawFile, StreamScanner, detect_structure_by_content
from .streams import HEADER_BYTES, DecompressedStream, open_stream

Input = str | os.PathLike[str] | Chain | Source
Inputs = Input | Iterable[Input]

STANDARD_INPUT = "<stdin>"
_MIN_LITERAL_SEQUENCE_LENGTH = 20  # letters; a shorter word is as likely to be a mistyped name


class SourceFinder:
    """Finds the sources of one run."""

    def __init__(
        self, *, accept_peptides: bool = True, on_file: Callable[[str, os.stat_result], None] | None = None
    ) -> None:
        """Create a finder.

        With `accept_peptides`, a short uppercase word counts as a sequence. `on_file` is called with the path and the
        stat result of each file that will be read.
        """
        self._accept_peptides, self._on_file = accept_peptides, on_file
        self.scanner = StreamScanner()
        self.skipped_files = self.scanner.skipped_files
        self._scores_name = ""

    def find_sources(self, inputs: Inputs) -> Iterator[Source]:
        """Yield the sources in `inputs`. A string is FASTA text, a sequence (if no such file exists) or a path."""
        has_sources = False
        for source in self._scan_items([inputs] if isinstance(inputs, str | os.PathLike | Chain | Source) else inputs):
            has_sources = True
            yield source
        if self._scores_name and not has_sources:
            yield _build_failed_source(self._scores_name, f"the file is {format_detection.SCORES_FILE_DESCRIPTION}")

    def _scan_items(self, items: Iterable[Input]) -> Iterator[Source]:
        for number, item in enumerate(items, 1):
            if isinstance(item, Source):
                yield item
            elif isinstance(item, Chain):
                yield ChainSource(item.id, item.id, item)
            elif isinstance(item, str) and item.lstrip().startswith(">") and "\n" in item:
                yield from self.scanner.scan_stream(f"text{number}", io.BytesIO(item.encode(errors="replace")))
            elif isinstance(item, str) and self._is_literal_sequence(item):
                yield RecordSource(f"sequence{number}", f"sequence{number}", item)
            else:
                yield from self._scan_path(os.fspath(item), may_be_list=True)

    def _is_literal_sequence(self, text: str) -> bool:
        """Return whether `text` is a sequence, and not a mistyped path such as `1abc` or `data/proteins`."""
        is_long = sum(map(str.isalpha, text)) >= _MIN_LITERAL_SEQUENCE_LENGTH
        if not (is_long or (self._accept_peptides and text.isupper() and "/" not in text)) or os.path.lexists(text):
            return False
        try:
            check_is_bare_sequence(text)
        except InputError:
            return False
        return text.isupper() or "/" not in text

    def _scan_path(self, name: str, *, may_be_list: bool) -> Iterator[Source]:
        """Yield the sources at the path `name`, or one FailedSource if it is unreadable or has none."""
        if is_scores_file(name) and os.path.isfile(name):  # as a shell pattern such as `job/*` includes
            self._scores_name = name
            return
        has_sources = False
        for source in _catch_read_errors(name, self._dispatch_path(name, may_be_list)):
            has_sources = True
            yield source
        if not has_sources:
            yield _build_failed_source(name, "the path holds no structure or FASTA file")

    def _dispatch_path(self, name: str, may_be_list: bool) -> Iterator[Source]:
        if name == "-":
            yield from self._scan_stream(STANDARD_INPUT, sys.stdin.buffer, is_file=False, may_be_list=may_be_list)
        elif stat.S_ISDIR((status := os.stat(name)).st_mode):
            yield from drop_duplicate_formats(self._scan_directory(name, status, set()))
        else:
            yield from self._scan_file(name, status, may_be_list)

    def _scan_file(
        self, name: str, status: os.stat_result, may_be_list: bool, exists: Callable[[str], bool] = os.path.isfile
    ) -> Iterator[Source]:
        if self._on_file:
            self._on_file(name, status)
        suffix = format_detection.split_file_name(name)[1]
        is_file = stat.S_ISREG(status.st_mode)
        if is_file and suffix in format_detection.STRUCTURE_SUFFIXES:
            yield self._build_file_source(name, status.st_size, exists)
        elif is_foldcomp_database(name):
            yield from iter_database_sources(name)
        else:
            with open(name, "rb", HEADER_BYTES) as stream:  # a small buffer: only tar headers are read
                yield from self._scan_stream(name, stream, is_file=is_file, may_be_list=may_be_list)

    def _build_file_source(self, name: str, size: int, exists: Callable[[str], bool]) -> FileSource:
        """Return the source for the structure file `name`, with its PAE file if `exists` accepts one of its names."""
        path, pae_name, pae_file = os.path.abspath(name), next(filter(exists, iter_pae_names(name)), None), None
        if pae_name and self.scanner.with_pae:
            pae_file = FileSource(pae_name, "", os.stat(pae_name).st_size, os.path.abspath(pae_name))
        id = format_detection.get_structure_id(path)
        return FileSource(name, id, size, path, has_scores_file=bool(pae_name), pae_file=pae_file)

    def _scan_stream(self, name: str, stream: IO[bytes], *, is_file: bool, may_be_list: bool) -> Iterator[Source]:
        file, directory = open_stream(stream), os.path.dirname(name) if is_file else ""
        if not (may_be_list and _is_path_list(name, file, directory)):
            raw = RawFile(stream, os.path.abspath(name)) if is_file else None
            yield from drop_duplicate_formats(_catch_read_errors(name, self.scanner.scan_decompressed(name, file, raw)))
            return
        for line in io.TextIOWrapper(file.stream, encoding="utf-8-sig", errors="surrogateescape"):
            if (listed_path := line.strip().strip('"')) and not listed_path.startswith("#"):
                yield from self._scan_path(_resolve_listed_path(listed_path, directory), may_be_list=False)

    def _scan_directory(
        self, directory: str, status: os.stat_result, visited: set[tuple[int, int]]
    ) -> Iterator[Source]:
        """Yield sources recursively, sorted by name. Symlinks are followed, and `visited` prevents cycles."""
        if (status.st_dev, status.st_ino) in visited:
            return
        visited.add((status.st_dev, status.st_ino))
        names = sorted(os.listdir(directory))
        scores_paths = {os.path.join(directory, name) for name in names if is_scores_file(name)}
        for name in names:
            path = os.path.join(directory, name)
            if not format_detection.is_hidden(name) and path not in scores_paths:
                yield from _catch_read_errors(path, self._scan_directory_entry(path, visited, scores_paths))

    def _scan_directory_entry(
        self, path: str, visited: set[tuple[int, int]], scores_paths: set[str]
    ) -> Iterator[Source]:
        has_known_suffix = format_detection.has_protein_suffix(path)
        if not has_known_suffix and not os.path.exists(path):  # a broken symlink, possibly to a directory
            self.skipped_files.add(f"{path} (a dead link)")
        elif stat.S_ISDIR((status := os.stat(path)).st_mode):
            yield from self._scan_directory(path, status, visited)
        elif not stat.S_ISREG(status.st_mode):  # opening a pipe would block
            self.skipped_files.add(f"{path} (a pipe or a device)")
        elif has_known_suffix or is_foldcomp_database(path) or _is_structure_file(path):
            yield from self._scan_file(path, status, may_be_list=False, exists=scores_paths.__contains__)
        elif not (path.endswith(DATABASE_SUFFIXES) and is_foldcomp_database(path.rpartition(".")[0])):
            self.skipped_files.add(path)


def discover_sources(inputs: Inputs, finder: SourceFinder | None = None, *, with_pae: bool = False) -> Iterator[Source]:
    """Yield the sources that `finder` (by default a new one) finds in `inputs`, then log what was skipped.

    With `with_pae`, each predicted structure gets the PAE file that is beside it.
    """
    finder = finder or SourceFinder()
    finder.scanner.with_pae = with_pae
    yield from finder.find_sources(inputs)
    finder.skipped_files.report()
    finder.scanner.skipped_records.report()


def _catch_read_errors(name: str, sources: Iterator[Source]) -> Iterator[Source]:
    try:
        yield from sources
    except OSError as error:
        yield _build_failed_source(name, f"the path cannot be read: {error.strerror or error}")
    except ValueError as error:  # includes InputError
        yield _build_failed_source(name, str(error))


def _build_failed_source(name: str, reason: str) -> FailedSource:
    return FailedSource(name, format_detection.split_file_name(name.rstrip("/"))[0], reason)


def _is_structure_file(path: str) -> bool:
    try:
        with open(path, "rb") as stream:
            return detect_structure_by_content(lambda: stream) is not None
    except OSError:
        return False


def _resolve_listed_path(listed_path: str, directory: str) -> str:
    """Resolve `listed_path` against the working directory, or else against the list's `directory`."""
    list_relative_path = os.path.join(directory, listed_path)
    return (
        list_relative_path if not os.path.lexists(listed_path) and os.path.lexists(list_relative_path) else listed_path
    )


def _is_path_list(name: str, file: DecompressedStream, directory: str) -> bool:
    lines = (line.strip().strip('"') for line in file.head.decode("utf-8-sig", "replace").splitlines())
    first_line = next((line for line in lines if line and not line.startswith("#")), "")
    if (
        format_detection.split_file_name(name)[1]
        or not first_line
        or first_line.startswith((">", ";", "<"))
        or b"\0" in file.head
    ):
        return False
    if format_detection.is_structure_header(file.head):
        return False
    return (
        bool(format_detection.split_file_name(first_line)[1])
        or format_detection.has_protein_suffix(first_line)
        or os.path.lexists(_resolve_listed_path(first_line, directory))
    )
