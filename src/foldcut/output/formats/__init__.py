"""The table formats. Each converts one source's results to lines of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from foldcut.core.envelope import Envelope, TableRows


@dataclass(frozen=True)
class TableFormat:
    """A format's description. Its formatter is imported on first use, so that `--help` starts quickly."""

    name: str
    formatter_path: str
    """module:name of a Formatter in this package."""
    summary: str
    lists_domains: bool = False
    """Whether the format includes each domain's id, superfamily and measures."""

    @property
    def header(self) -> str:
        """The text before the first row."""
        return self._formatter.header

    @property
    def trailer_header(self) -> str:
        """The text between the last row and the sources' trailers, if any has one."""
        return self._formatter.trailer_header

    def render_rows(self, envelope: Envelope) -> TableRows:
        """Return the encoded lines for the results in `envelope`, with the method that made them."""
        from foldcut.core.envelope import TableRows  # `--help` imports this module, and must not load NumPy

        method_label = next((result.segmentation.method for result in envelope.results if result.segmentation), "")
        return TableRows(
            method_label, self._formatter.format_lines(envelope).encode(), self._formatter.format_trailer(envelope)
        )

    @cached_property
    def _formatter(self) -> Formatter:
        formatter: Formatter = resolve_name(f"{__package__}.{self.formatter_path}")
        return formatter


class Formatter(NamedTuple):
    """A format's headers, and the functions that format one envelope's rows and its part of the trailer."""

    header: str
    format_lines: Callable[[Envelope], str]
    trailer_header: str = ""
    format_trailer: Callable[[Envelope], str] = lambda _: ""


FORMATS = {
    format.name: format
    for format in (
        TableFormat("tsv", "native:CHAINS", "a row for each chain"),
        TableFormat(
            "domains", "native:DOMAINS", "a row for each domain, with its superfamily and measures", lists_domains=True
        ),
        TableFormat("jsonl", "native:JSON_LINES", "a line of JSON for each chain, with everything", lists_domains=True),
        TableFormat("gff3", "gff:GFF3", "domains and regions as sequence features", lists_domains=True),
        TableFormat("chainsaw", "third_party:CHAINSAW", "as Chainsaw writes"),
        TableFormat("merizo", "third_party:MERIZO", "as Merizo writes"),
        TableFormat("ted", "third_party:TED", "as TED's scripts read"),
    )
}


def format_table(envelopes: Sequence[Envelope], format_name: str = "tsv") -> bytes:
    """Return the whole table for `envelopes`, encoded, in the format `format_name`."""
    table_format = FORMATS[format_name]
    parts = [table_format.render_rows(envelope) for envelope in envelopes]
    trailer = "".join(part.trailer for part in parts)
    trailer = trailer and table_format.trailer_header + trailer
    return b"".join([table_format.header.encode(), *(part.content for part in parts), trailer.encode()])
