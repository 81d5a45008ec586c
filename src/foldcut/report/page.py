"""The self-contained HTML page: a summary table, and a section for each chain."""

import gzip
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from markupsafe import Markup

from foldcut.core.records import build_chain_record
from foldcut.core.result import Result
from foldcut.errors import InputError
from foldcut.io.sources import StructureSource
from foldcut.io.structure import StructureFile

from .classification import Classification
from .encoding import MAX_MAP_DISTANCE, MAX_PAE, to_base64
from .labels import format_count
from .rendering import read_static_file, render_template
from .view import ChainView, get_method_name

_MAX_INLINE_SECTIONS = 12  # with more chains, sections are compressed, and the page decompresses one on demand
_MAX_BACKBONES = 100  # later chains are drawn as C-alpha traces, which take a quarter of the bytes
_SCRIPTS = ("highlighting.js", "viewer.js", "export.js", "summary.js", "report.js")


class Form(NamedTuple):
    """The upload form that the web page shows above the report."""

    html: Markup
    style: str
    script: str


class _ChainEntry(NamedTuple):
    summary_rows: list[dict[str, Any]]
    """One per method."""
    compressed_section: bytes


class Report:
    """An HTML report, built one source at a time. `cath_names` overrides names by CATH code."""

    def __init__(self, cath_names: Mapping[str, str] | None = None) -> None:
        self._cath_names = cath_names or {}
        self._entries: list[_ChainEntry] = []
        self._chain_count = 0
        self._failed_chain_count = 0
        self._has_structures = False
        self._source_counts = Counter[str]()
        self._classification_counts = Counter[Classification]()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, *results_by_method: Sequence[Result]) -> None:
        """Add one source's chains. `results_by_method` has the results of each method, to be shown side by side."""
        file = self._open_structure([result for results in results_by_method for result in results])
        self._source_counts[results_by_method[0][0].id] += 1
        chain_count = max(map(len, results_by_method))
        # A method that fails on the whole source has a single result, which is repeated for each chain.
        columns = [[*results] * chain_count if len(results) == 1 else results for results in results_by_method]
        for results in zip(*columns, strict=False):
            # Methods that resolve to the same model, or that fail with the same error, share one column.
            distinct = {
                result.segmentation.method if result.segmentation else str(result.error): result for result in results
            }
            self._add_chain(list(distinct.values()), file)

    def render_body(self) -> Markup:
        """Return the summary and the sections, without the enclosing document."""
        is_compressed = len(self) > _MAX_INLINE_SECTIONS
        sections = [
            to_base64(section) if is_compressed else Markup(gzip.decompress(section).decode())
            for _, section in self._entries
        ]
        return render_template(
            "results.html",
            entries=self._entries,
            sections=sections,
            is_compressed=is_compressed,
            chain_count=self._chain_count,
            failed_chain_count=self._failed_chain_count,
            failed_input_count=len(self) - self._chain_count,
            source_counts=self._source_counts,
            classification_counts=sorted(
                self._classification_counts.items(), key=lambda item: (-item[1], item[0].name)
            ),
        )

    def render(self) -> str:
        """Return the HTML document."""
        subject = self._entries[0].summary_rows[0]["id"] if len(self) == 1 else format_count(self._chain_count, "chain")
        return render_document(self.render_body(), f"Domains of {subject}", with_viewer=self._has_structures)

    def _add_chain(self, results: Sequence[Result], file: StructureFile | None) -> None:
        primary = next((result for result in results if result.segmentation), results[0])
        backbone = file.read_backbone(primary.chain_index) if file and primary.segmentation else None
        views = [ChainView(result, backbone, self._cath_names) if result.segmentation else None for result in results]
        columns = list(zip(results, views, strict=True))
        section = render_template(
            "chain.html", primary=primary, columns=columns, max_distance=MAX_MAP_DISTANCE, max_pae=MAX_PAE
        )
        rows = [_build_summary_row(result, view) for result, view in columns]
        self._entries.append(_ChainEntry(rows, gzip.compress(section.encode(), 3, mtime=0)))
        if primary.chain or primary.chain_name:  # an unreadable input has neither
            self._chain_count += 1
            self._failed_chain_count += any(result.error for result in results)
        self._has_structures |= any(view and view.atoms for view in views)
        self._classification_counts.update({item for view in views if view for item in view.classifications})

    def _open_structure(self, results: Sequence[Result]) -> StructureFile | None:
        source = results[0].source
        needs_backbone = len(self) < _MAX_BACKBONES and any(result.segmentation for result in results)
        if needs_backbone and isinstance(source, StructureSource):
            with suppress(InputError):  # a file deleted since prediction is drawn as a C-alpha trace
                return StructureFile(source)
        return None


def render_document(body: Markup, title: str, *, with_viewer: bool = True, form: Form | None = None) -> str:
    """Return an HTML document whose content security policy allows only its inline scripts.

    Args:
        body: The output of `Report.render_body`.
        title: The page's title.
        with_viewer: Whether to embed 3Dmol.js.
        form: The form to show above `body`. It also allows requests to the page's origin.
    """
    page_script = Markup("\n").join([*map(read_static_file, _SCRIPTS), Markup(form.script if form else "")])
    scripts = [read_static_file("3Dmol-min.js")] * with_viewer + [page_script]
    digests = (to_base64(hashlib.sha256(script.encode()).digest()) for script in scripts)
    return render_template(
        "page.html",
        title=title,
        style=read_static_file("report.css") + Markup(form.style if form else ""),
        form=form,
        body=body,
        scripts=scripts,
        script_hashes=" ".join(f"'sha256-{digest}'" for digest in digests),
        viewer_licence=read_static_file("3Dmol.LICENSE").replace("--", "  ") if with_viewer else "",
    )


def _build_summary_row(result: Result, view: ChainView | None) -> dict[str, Any]:
    identifiers = [result.full_id, result.unique_id, result.id + result.chain_name, result.source.name]
    identifiers += [result.chain.accession if result.chain else "", result.architecture or ""]
    return build_chain_record(result) | {
        "gradient": view and view.gradient,
        "method": view and get_method_name(view.segmentation.method),
        "architecture": view and view.architecture,
        "codes": [classification.code for classification in view.classifications] if view else [],
        "identifiers": "|".join(dict.fromkeys(filter(None, identifiers))),
    }
