"""Renders the form, and the report and downloads under it."""

import functools
import io
import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from foldcut.core.envelope import Envelope
from foldcut.core.limits import MAX_MESSAGE_BYTES
from foldcut.core.text import to_file_stem
from foldcut.errors import FoldcutError
from foldcut.io import format_detection
from foldcut.methods.registry import METHODS
from foldcut.output.formats import format_table
from foldcut.report.encoding import to_base64
from foldcut.report.page import Form, Report, render_document
from foldcut.report.rendering import get_template_environment
from foldcut.report.view import get_method_name

from .request_body import MAX_FILES
from .uploads import Upload

PACKAGE_DIRECTORY = Path(__file__).parent
_TSV_MEDIA_TYPE = "text/tab-separated-values"
_INPUT_SUFFIXES = (
    *format_detection.STRUCTURE_SUFFIXES,
    *format_detection.FASTA_SUFFIXES,
    *format_detection.ARCHIVE_SUFFIXES,
)
_POSSIBLE_PAE_NAME = r"(pae|aligned_error|full_data|confidences|scores).*\.(json|np[yz])"
_UPLOAD_RULES = {
    "maxBytes": MAX_MESSAGE_BYTES,
    "maxFiles": MAX_FILES,
    # The names to send from a dropped directory. The scanner then decides which of them to read.
    "inputPattern": f"({'|'.join(map(re.escape, _INPUT_SUFFIXES))}|{_POSSIBLE_PAE_NAME})$",
}


class Download(NamedTuple):
    """A file embedded in the page as a data URL, since the server stores nothing."""

    title: str
    name: str
    url: str


def render_page(fields: Mapping[str, str], report: Markup | None = None, error: FoldcutError | None = None) -> str:
    """Return the whole page: the form filled in from `fields`, any `error`, and any `report`."""
    form = _load_template("form.html").render(
        fields=fields,
        methods=METHODS.values(),
        error=error,
        upload_rules=_UPLOAD_RULES,
    )
    script = _read_resource("static/file_selection.js") + _read_resource("static/submission.js")
    return render_document(
        report or Markup(), "foldcut", form=Form(Markup(form), _read_resource("static/form.css"), script)
    )


def render_results(runs: Sequence[list[Envelope]], upload: Upload, cath_names: Mapping[str, str]) -> Markup:
    """Return the downloads, notes on what `upload` skipped, and the report, as HTML.

    `runs` has each method's envelopes, and `cath_names` overrides the names of CATH codes.
    """
    report = Report(cath_names)
    for by_method in zip(*runs, strict=True):
        report.add(*(envelope.results for envelope in dict.fromkeys(by_method)))
    downloads = {
        method: _build_downloads(envelopes, method, is_compared=len(runs) > 1)
        for envelopes in runs
        if (method := _join_method_names(envelopes))
    }
    return Markup(
        _load_template("results.html").render(downloads=downloads, upload=upload, report=report.render_body())
    )


def _join_method_names(envelopes: list[Envelope]) -> str:
    """Return the names of the methods that produced `envelopes`, joined by `+`, or an empty string if all failed."""
    names = (
        get_method_name(result.segmentation.method)
        for envelope in envelopes
        for result in envelope.results
        if result.segmentation
    )
    return "+".join(dict.fromkeys(names))


def _build_downloads(envelopes: list[Envelope], method: str, *, is_compared: bool) -> list[Download]:
    count_suffix = f"_and_{len(envelopes) - 1}_more" if len(envelopes) > 1 else ""
    stem = to_file_stem(f"{envelopes[0].source.id}{count_suffix}_{method}")
    files = [
        ("the chain table", f"{stem}.tsv", _TSV_MEDIA_TYPE, format_table(envelopes)),
        ("the domain table", f"{stem}_domains.tsv", _TSV_MEDIA_TYPE, format_table(envelopes, "domains")),
    ]
    if any(envelope.domain_files for envelope in envelopes):
        archive = _zip_domain_files(envelopes, directory=stem, tag=f"_{to_file_stem(method)}" if is_compared else "")
        files.append(("the domain files", f"{stem}.zip", "application/zip", archive))
    return [Download(title, name, f"data:{kind};base64,{to_base64(content)}") for title, name, kind, content in files]


def _zip_domain_files(envelopes: list[Envelope], directory: str, tag: str) -> bytes:
    buffer = io.BytesIO()
    name_counts = Counter[str]()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for stem, suffix, content in (file for envelope in envelopes for file in envelope.domain_files):
            # Chains a and A would collide on a case-insensitive file system.
            name_counts[key := (stem + suffix).lower()] += 1
            number = f"~{name_counts[key]}" if name_counts[key] > 1 else ""
            archive.writestr(f"{directory}/{stem}{tag}{number}{suffix}", content)
    return buffer.getvalue()


@functools.cache
def _read_resource(name: str) -> str:
    return (PACKAGE_DIRECTORY / name).read_text(encoding="utf-8")


@functools.cache
def _load_template(name: str) -> jinja2.Template:
    return get_template_environment().from_string(_read_resource(f"templates/{name}"))
