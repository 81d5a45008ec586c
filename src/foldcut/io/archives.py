"""Iterates over the members of tar and zip archives without extracting them."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple, Self

from foldcut.errors import InputError

from .streams import DecompressedStream

_ZIP_ENCRYPTED_FLAG = 1


class ArchiveMember(NamedTuple):
    """A file in an archive. In a compressed tar, `open` is valid only until the iterator advances."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    offset: int | None = None
    """The byte offset of its content in the archive file, if it is stored uncompressed and contiguous."""
    is_file: bool = True
    """False for a link, which `open` rejects."""


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on a corrupt header, which tarfile skips under `ignore_zeros` (needed for concatenated tars)."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        was_at_end_marker, archive.is_at_end_marker = getattr(archive, "is_at_end_marker", False), False
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            archive.is_at_end_marker = type(error).__name__ == "EOFHeaderError"  # a block of zeros
            if archive.is_at_end_marker or (was_at_end_marker and type(error).__name__ == "EmptyHeaderError"):
                raise
            raise _build_corruption_error(error) from None


def iter_tar_members(file: DecompressedStream, seekable: IO[bytes] | None) -> Iterator[ArchiveMember]:
    """Yield the non-directory members of the tar in `file`. `seekable` is the raw file, or None for a pipe."""
    raw_file = seekable if not file.is_compressed else None
    if raw_file:
        raw_file.seek(0)
    try:
        mode: Any = "r:" if raw_file else "r|"
        # Without `stream`, tarfile caches every header.
        options: dict[str, Any] = {"tarinfo": _StrictTarInfo, "ignore_zeros": True, "stream": True}
        # The archive owns no file, and stays open so that an uncompressed tar's members can be read later.
        archive = tarfile.open(None, mode, raw_file or file.stream, **options)  # noqa: SIM115
        while member := archive.next():
            if not member.isdir():
                offset = member.offset_data if raw_file and member.isfile() and not member.issparse() else None
                open_member = partial(_open_tar_member, archive, member)
                yield ArchiveMember(member.name, member.size, open_member, offset, member.isfile())
    except tarfile.TarError as error:
        raise _build_corruption_error(error) from None


def iter_zip_members(file: IO[bytes]) -> Iterator[ArchiveMember]:
    """Yield the non-directory members of the zip in the seekable `file`. They can be opened while `file` is open."""
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise _build_corruption_error(error) from None
    for member in archive.infolist():
        if not member.is_dir():
            yield ArchiveMember(member.filename, member.file_size, partial(_open_zip_member, archive, member))


def _open_tar_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    stream = archive.extractfile(member) if member.isfile() else None
    if stream is None:
        raise InputError("the member is a link, not a file; create the archive with `tar --dereference`")
    return stream


def _open_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
        raise InputError("the zip archive is encrypted; extract it with its password first")
    try:
        return archive.open(member)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"the member cannot be unzipped: {error}") from None


def _build_corruption_error(error: Exception) -> InputError:
    return InputError(f"the archive is truncated or corrupt ({str(error).splitlines()[0].rstrip(':')})")
