"""Drops duplicate formats of one structure, and gives aliases to duplicate ids, in bounded memory."""

import pickle
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, cast

from foldcut.core.source import Source
from foldcut.core.text import to_file_stem
from foldcut.errors import InputError

from .format_detection import is_binary_cif_header, split_file_name
from .reader import read_source
from .sequence_text import CHAIN_SEPARATOR
from .sources import FileSource, FragmentsSource, RecordSource, StructureSource
from .streams import iter_decompressed_chunks, join_chunks

if TYPE_CHECKING:
    import sqlite3

_MAX_KEYS_IN_MEMORY = 50_000
_ALPHAFOLD_DB_ENTRY = re.compile(r"AF-.+-model_v\d+")
_SUFFIXES_BY_READ_SPEED = (".pdb", ".cif", ".bcif")
_DECIMAL_NUMBER = re.compile(rb"-?\d+\.\d+")
_PDB_LINE_BYTES, _MAX_PDB_HEADER_BYTES = 81, 24_000  # the header of a 2,700-residue entry has about 21,000
_HEAVY_ATOM_COUNTS = dict(
    zip(
        b"ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL".split(),
        (5, 11, 8, 8, 6, 9, 9, 4, 10, 8, 8, 9, 8, 11, 7, 6, 7, 14, 12, 7),
        strict=True,
    )
)
_MAX_CHAIN_NAME_LENGTH = 4
_MAX_ALIAS_DIRECTORIES = 3

_Signature = tuple[float, ...]
_ChainNames = tuple[str, ...]
_ANY_CHAIN_NAME = ("*",)


class SpillingDict[Value]:
    """A mapping from strings. After 50,000 keys, it spills to a temporary SQLite database, so memory stays flat."""

    def __init__(self) -> None:
        self._values: dict[str, Value] = {}

    def get(self, key: str) -> Value | None:
        """Return the value of `key`, or None."""
        if key in self._values or len(self._values) < _MAX_KEYS_IN_MEMORY:
            return self._values.get(key)
        row = self._database.execute("SELECT value FROM items WHERE key = ?", [_encode_key(key)]).fetchone()
        return cast(Value, pickle.loads(row[0])) if row else None

    def __setitem__(self, key: str, value: Value) -> None:
        if key in self._values or len(self._values) < _MAX_KEYS_IN_MEMORY:
            self._values[key] = value
        else:
            self._database.execute("REPLACE INTO items VALUES (?, ?)", [_encode_key(key), pickle.dumps(value)])

    @cached_property
    def _database(self) -> sqlite3.Connection:
        import sqlite3

        database = sqlite3.connect("", check_same_thread=False)  # an empty path means a temporary file
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("CREATE TABLE items (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
        return database


def _encode_key(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def drop_duplicate_formats(sources: Iterable[Source]) -> Iterator[Source]:
    """Yield `sources` without the files that repeat an AlphaFold DB entry of the same directory in another format.

    Two files are duplicates only if their atoms agree. The first is kept, or of consecutive ones the fastest to read.
    """
    earlier_files = SpillingDict[tuple[FileSource | _Signature, ...]]()
    pending: StructureSource | None = None  # a faster format of the same entry may come next
    for source in sources:
        key = _get_entry_key(source)
        if pending and _get_entry_key(pending) != key:
            yield pending
            pending = None
        if not key or not isinstance(source, StructureSource):
            yield source
            continue
        # Files on disk are read only if their entry occurs again, and sources in memory are not retained.
        earlier = earlier_files.get(key) or ()
        is_duplicate = len(earlier) == 1 and _is_intact_download(earlier[0], source)
        current: FileSource | _Signature = source if isinstance(source, FileSource) else ()
        if not is_duplicate and (earlier or not current):
            earlier_files[key] = earlier = tuple(map(_compute_signature, earlier))
            current = _compute_signature(source)
            is_duplicate = bool(current) and current in earlier
        if is_duplicate:
            if pending and len(earlier) == 1 and _get_speed_rank(source) < _get_speed_rank(pending):
                pending = source
            continue
        earlier_files[key] = (*earlier, current)
        if pending:
            yield pending
        pending = source
    if pending:
        yield pending


def _get_entry_key(source: Source) -> str:
    """Return the path of `source` without its suffixes if it is an AlphaFold DB file, or else an empty string."""
    if _ALPHAFOLD_DB_ENTRY.fullmatch(source.id) and split_file_name(source.name)[1] in _SUFFIXES_BY_READ_SPEED:
        return source.name[: source.name.rfind(source.id)] + source.id
    return ""


def _get_speed_rank(source: Source) -> int:
    return _SUFFIXES_BY_READ_SPEED.index(split_file_name(source.name)[1])


def _is_intact_download(*files: StructureSource | _Signature) -> bool:
    """Return whether `files` are an entry's `.pdb.gz` and `.cif.gz` in a tar, and the PDB file has all its atoms.

    That is how AlphaFold DB distributes proteomes. Comparing those files in full would cost more than parsing them, in
    the one process that feeds all workers, so the size in the gzip trailer is checked against SEQRES instead.
    """
    members = {file.name[-7:]: file for file in files if isinstance(file, FileSource) and file.offset}
    if members.keys() != {".pdb.gz", ".cif.gz"}:
        return False
    try:
        with members[".pdb.gz"].open() as stream:
            content = stream.read()
        head = zlib.decompressobj(wbits=31).decompress(content, _MAX_PDB_HEADER_BYTES)
    except InputError, zlib.error:
        return False
    header = head[: head.find(b"\nATOM ") + 1]
    names = b" ".join(re.findall(rb"\nSEQRES.{13}(.*)", header)).split()
    line_count = sum(_HEAVY_ATOM_COUNTS.get(name, 0) for name in names) + 4  # with OXT, TER, ENDMDL and END
    missing_bytes = len(header) + _PDB_LINE_BYTES * line_count - int.from_bytes(content[-4:], "little")
    return bool(names) and missing_bytes in (0, 1)  # the last line may have no newline


def _compute_signature(source: StructureSource | _Signature) -> _Signature:
    """Return the atom count and the last atom's coordinates, without parsing the file. Empty if it is unreadable."""
    if isinstance(source, tuple):
        return source
    try:
        with source.open() as stream:
            text = join_chunks(iter_decompressed_chunks(stream, source.limit))
        if is_binary_cif_header(text):
            from .binary_cif import convert_binary_cif

            text = convert_binary_cif(text, source.limit)
    except InputError:
        return ()
    start = text.rfind(b"\nATOM ")
    coordinates = [round(float(number), 3) for number in _DECIMAL_NUMBER.findall(text, start, start + 200)[:3]]
    atom_count = text.startswith(b"ATOM ") + text.count(b"\nATOM ") + text.count(b"\nHETATM")
    return (atom_count, *coordinates) if start >= 0 else ()


def assign_aliases(sources: Iterable[Source]) -> Iterator[Source]:
    """Yield `sources`, each with an alias if its domains' ids would otherwise equal those of an earlier source.

    A structure's alias is its id after the names of its directories. Otherwise it is `ID~NUMBER`.
    """
    stems, next_numbers = _StemRegistry(), SpillingDict[int]()
    for source in sources:
        if stems.claim(source.id, source):
            yield source
            continue
        directories = [name for name in re.split("[/:]", source.name)[:-1] if name.strip(".")] * source.is_structure
        depths = range(1, min(len(directories), _MAX_ALIAS_DIRECTORIES) + 1)
        aliases = ("_".join([*directories[-depth:], source.id]) for depth in depths)
        if not (alias := next((alias for alias in aliases if stems.claim(alias, source)), "")):
            numbers = count(next_numbers.get(source.id) or 2)
            number = next(number for number in numbers if stems.claim(f"{source.id}~{number}", source))
            alias, next_numbers[source.id] = f"{source.id}~{number}", number + 1
        yield replace(source, alias=alias)


class _StemRegistry:
    """The ids in use. `4zhl` with a chain U conflicts with `4zhl_U` if that has a chain without a name.

    Chain names are known only after parsing, so a file is read here only if its id and another have that form.
    """

    def __init__(self) -> None:
        self._chain_names = SpillingDict[FileSource | _ChainNames]()
        self._prefixes = SpillingDict[bool]()

    def claim(self, id: str, source: Source) -> bool:
        """Register `id` for `source` and return True, or return False if it conflicts with an earlier one."""
        stem = to_file_stem(id)
        if self._chain_names.get(stem):
            return False
        prefix, _, suffix = stem.rpartition("_")
        may_name_chain = bool(prefix) and len(suffix) <= _MAX_CHAIN_NAME_LENGTH
        if may_name_chain and self._has_chain(prefix, suffix) and _includes(_read_chain_names(source), ""):
            return False
        if self._prefixes.get(stem):
            names = _read_chain_names(source)
            if names == _ANY_CHAIN_NAME or any(self._has_chain(f"{stem}_{name}", "") for name in names):
                return False
        if may_name_chain:
            self._prefixes[prefix] = True
        if isinstance(source, FileSource):
            self._chain_names[stem] = replace(source, pae_file=None) if source.pae_file else source
        else:  # A structure in memory is not retained, and so cannot be read later.
            is_in_memory = isinstance(source, StructureSource)
            self._chain_names[stem] = _ANY_CHAIN_NAME if is_in_memory else _read_chain_names(source)
        return True

    def _has_chain(self, stem: str, name: str) -> bool:
        if isinstance(names := self._chain_names.get(stem), FileSource):
            names = self._chain_names[stem] = _read_chain_names(names)
        return _includes(names or (), name)


def _includes(names: _ChainNames, name: str) -> bool:
    return name in names or (names == _ANY_CHAIN_NAME and "~" not in name)  # `~` starts an alias's number


def _read_chain_names(source: Source) -> _ChainNames:
    """Return the names that the chains of `source` add to its id."""
    if isinstance(source, RecordSource) and not CHAIN_SEPARATOR.search(source.text):
        return ("",)
    if source.may_crash_reader or isinstance(source, FragmentsSource):
        return _ANY_CHAIN_NAME
    names = (result.chain_alias or result.chain_name for result in read_source(source, plddt="no"))
    return tuple(name and to_file_stem(name) for name in names)
