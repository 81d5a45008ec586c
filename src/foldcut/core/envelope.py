"""Envelope: one source's results in transit, with the data that only workers and writers need."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from foldcut.errors import FoldcutError

from .arrays import Floats
from .result import Result
from .source import Source


class DomainFile(NamedTuple):
    """One domain's atoms or sequence, as a file."""

    stem: str
    suffix: str
    content: bytes


class TableRows(NamedTuple):
    """One source's encoded lines of the output table."""

    method_label: str
    """The method and model that made them; empty if every chain failed."""
    content: bytes
    trailer: str = ""
    """The source's part of the section that follows the table's last row."""


@dataclass(eq=False, repr=False)
class Envelope:
    """The pipeline's mutable state for one source. Each stage updates it in place, and users never see it."""

    source: Source
    results: list[Result]
    """One for each chain, or a single failure. Empty once `table_rows` has replaced them."""
    method_seconds: float = 0.0
    """This source's part of the time spent in the method, pro rata by residues."""
    digest: str = ""
    """The source's digest when it was read, if the job has `digests`."""
    esm_states: dict[int, Floats] = field(default_factory=dict)
    """ESM-2's last layer (L x width) by index in `results`, from the method until classification."""
    domain_files: list[DomainFile] = field(default_factory=list)
    files_digest: str = ""
    """The digest of `domain_files` once they are written, by which a resumed run detects missing ones."""
    table_rows: TableRows | None = None

    @classmethod
    def from_error(cls, source: Source, error: FoldcutError) -> Envelope:
        """Return the envelope of a `source` that failed as a whole with `error`."""
        return cls(source, [Result(source).to_failure(error)])

    def set_source(self, source: Source) -> None:
        """Make `source` the source of this envelope and of each of its results."""
        self.source = source
        self.results = [replace(result, source=source) for result in self.results]
