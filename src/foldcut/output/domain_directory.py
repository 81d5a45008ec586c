"""Keeps the directory of domain files consistent with the table.

Each file has a signature, of three checksums: its source's id, its source's path and its own content. So a rerun can
replace a source's files, and only those, without a manifest that other tools would find among the structures.
"""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from foldcut.core.envelope import DomainFile, Envelope
from foldcut.core.source import Source
from foldcut.core.text import to_file_stem
from foldcut.errors import SetupError
from foldcut.io.files import write_atomically

_FILE_NAME = re.compile(r"(?P<chain_id>.+)_(group)?\d{2,}(~\d+)?\.(pdb|cif|fasta)")
_SIGNATURE = re.compile(rb"foldcut-(?P<id>[0-9a-f]{8})(?P<path>[0-9a-f]{8})(?P<content>[0-9a-f]{8})\n")
_BLANK_CHECKSUM = b"0" * 8


class DomainFileWriter:
    """Writes domain files to `directory`, which may not lie inside a directory among `inputs`."""

    def __init__(self, directory: Path, inputs: Iterable[object] = ()) -> None:
        paths = (Path(item).resolve() for item in inputs if isinstance(item, str | os.PathLike) and os.path.isdir(item))
        if any(map(directory.resolve().is_relative_to, paths)):
            raise SetupError(f"--write-domains {directory} is inside an input directory, so would be read as input")
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._names_by_stem: dict[str, list[str]] = defaultdict(list)
        """The files from before this run, under each source id that their names may start with."""
        for match in filter(None, map(_FILE_NAME.fullmatch, os.listdir(directory))):
            for stem in {match["chain_id"], match["chain_id"].rpartition("_")[0]}:
                self._names_by_stem[stem].append(match[0])

    @property
    def has_previous_files(self) -> bool:
        """Whether the directory held any file with a domain file's name before this run."""
        return bool(self._names_by_stem)

    def find_previous_files(self, source: Source) -> dict[str, bytes]:
        """Return the content checksum of each file that a previous run wrote for `source`, by name.

        Raises SetupError if a file that is named like one of them has another origin.
        """
        id_checksum, path_checksum = self._identify_source(source)
        checksums = {}
        for name in self._names_by_stem.get(_get_stem(source), ()):
            path = self._directory / name
            if not os.path.lexists(path):
                continue
            signature = _verify_signature(path.read_bytes()) if path.is_file() else None
            if signature is None:
                raise _build_conflict_error(path, "was edited, or not written by this version of foldcut")
            if signature["id"] == id_checksum:
                if signature["path"] != path_checksum:
                    raise _build_conflict_error(path, f"is from another input with the same id as {source.name}")
                checksums[name] = signature["content"]
        return checksums

    def compute_files_digest(self, source: Source) -> str:
        """Return the digest of the files that the directory holds for `source`, as in `Envelope.files_digest`."""
        return _compute_digest(self.find_previous_files(source))

    def write(self, envelope: Envelope) -> None:
        """Replace the files of the source of `envelope` with its `domain_files`, and set its `files_digest`."""
        if envelope.results and all(result.error for result in envelope.results):
            return  # An input that cannot be read now must not cost its previous files.
        previous = self.find_previous_files(envelope.source)
        source_checksums = b"".join(self._identify_source(envelope.source))
        for name in previous.keys() - {file.stem + file.suffix for file in envelope.domain_files}:
            (self._directory / name).unlink()
        checksums: dict[str, bytes] = {}
        for file in envelope.domain_files:
            content, checksum = _sign(file, source_checksums)
            name = self._select_name(file, previous, checksums)
            if previous.get(name) != checksum or not (self._directory / name).exists():
                write_atomically(self._directory / name, content)
            checksums[name] = checksum
        envelope.files_digest = _compute_digest(checksums)

    def _select_name(self, file: DomainFile, previous: dict[str, bytes], written: dict[str, bytes]) -> str:
        name = file.stem + file.suffix
        if name in previous or not os.path.lexists(self._directory / name):
            return name
        if name.lower() not in map(str.lower, written):
            raise _build_conflict_error(self._directory / name, "is from another input")
        # The chains a and A collide on a case-insensitive file system.
        names = (f"{file.stem}~{number}{file.suffix}" for number in count(2))
        return next(name for name in names if not os.path.lexists(self._directory / name))

    def _identify_source(self, source: Source) -> tuple[bytes, bytes]:
        # A record keeps its files if it moves within its FASTA file, and so does a project that moves as a whole.
        path = os.path.relpath(re.sub(r"#\d+$", "", source.name) or ".", self._directory)
        return _compute_checksum(ascii(_get_stem(source)).encode()), _compute_checksum(ascii(path).encode())


def _get_stem(source: Source) -> str:
    return to_file_stem(source.alias or source.id)


def _compute_checksum(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)


def _compute_digest(checksums: dict[str, bytes]) -> str:
    return _compute_checksum(ascii(sorted(checksums.items())).encode()).decode()


def _sign(file: DomainFile, source_checksums: bytes) -> tuple[bytes, bytes]:
    """Return the content of `file` with its signature, and the content checksum in that signature."""
    if file.suffix == ".fasta":
        header, _, after = file.content.partition(b"\n")
        before = header + b" "
    elif file.suffix == ".pdb":
        before, after = b"REMARK 999 SIGNATURE ", file.content
    else:
        before, after = file.content + b"# signature: ", b""
    before, after = before + b"foldcut-" + source_checksums, b"\n" + after
    checksum = _compute_checksum(before + _BLANK_CHECKSUM + after)
    return before + checksum + after, checksum


def _verify_signature(content: bytes) -> re.Match[bytes] | None:
    """Return the signature in `content`, or None if there is none or `content` has changed since it was signed."""
    if not (match := _SIGNATURE.search(content)):
        return None
    blanked = content[: match.start("content")] + _BLANK_CHECKSUM + content[match.end("content") :]
    return match if _compute_checksum(blanked) == match["content"] else None


def _build_conflict_error(path: Path, cause: str) -> SetupError:
    return SetupError(f"{path} {cause}; move that file, or choose another directory for --write-domains")
